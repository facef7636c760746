// A program with an allocator of its own, which registers memory and then has a fault of its own.
//
//   own-runtime handled|unhandled
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Each block follows its size, and then a word that no other allocator would accept.
static _Alignas(4096) char arena[64 << 20];
static atomic_size_t used;

void *aligned_alloc(size_t alignment, size_t size)
{
	size_t start = atomic_fetch_add(&used, size + alignment + 32);
	if (start + size + alignment + 32 > sizeof arena)
		abort();
	size_t *block = (size_t *)(arena + (start + 16 + alignment - 1) / alignment * alignment);
	block[-2] = size;
	block[-1] = -1;
	return block;
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
	*block = aligned_alloc(alignment < 16 ? 16 : alignment, size);
	return 0;
}

void *malloc(size_t size)
{
	return aligned_alloc(16, size);
}

void *calloc(size_t count, size_t size)
{
	return aligned_alloc(16, count * size);
}

__attribute__((noinline)) void *realloc(void *old, size_t size)
{
	size_t known = old ? ((size_t *)old)[-2] : 0;
	return memcpy(aligned_alloc(16, size), old ?: arena, known < size ? known : size);
}

void free(void *block)
{
	if (block && ((char *)block < arena || (char *)block > arena + sizeof arena))
		abort();
}

static void on_fault(int signal)
{
	const char text[] = "caught my own fault\n";
	_exit(signal != SIGSEGV || write(1, text, sizeof text - 1) < 0);
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "handled"))
		signal(SIGSEGV, on_fault);
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
	volatile char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!ibv_reg_mr(pd, (void *)page, 4096, IBV_ACCESS_LOCAL_WRITE) || munmap((void *)page, 4096))
		return 1;
	*page = 1;
	return 1;
}
