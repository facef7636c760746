// An MPI program that checks every element of an allreduce and an alltoall, small and large.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;

static long element(int from, int to, int index)
{
	return (from + 1) * 1000003L + to * 7919L + index * 31L;
}

static void expect(const char *operation, int index, long actual, long expected)
{
	if (actual == expected)
		return;
	fprintf(stderr, "rank %d: %s[%d] is %ld, not %ld\n", rank, operation, index, actual, expected);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void allreduce(int count, long *out, long *in)
{
	for (int i = 0; i < count; i++)
		out[i] = element(rank, 0, i);
	MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		long sum = 0;
		for (int from = 0; from < ranks; from++)
			sum += element(from, 0, i);
		expect("allreduce", i, in[i], sum);
	}
}

static void alltoall(int count, long *out, long *in)
{
	for (int i = 0; i < ranks * count; i++)
		out[i] = element(rank, i / count, i % count);
	MPI_Alltoall(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * count; i++)
		expect("alltoall", i, in[i], element(i / count, rank, i % count));
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int count = 1; count <= 1 << 16; count *= 16) {
		long *out = calloc(ranks * count, sizeof(long)), *in = calloc(ranks * count, sizeof(long));
		allreduce(count, out, in);
		alltoall(count, out, in);
		free(out);
		free(in);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks verified\n", ranks);
	return MPI_Finalize();
}
