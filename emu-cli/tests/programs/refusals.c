/* Calls one refused verb of each kind, found the way NCCL finds verbs. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

static void *find(const char *name, const char *version)
{
	void *library = dlopen("libibverbs.so", RTLD_NOW);
	assert(library);
	void *function = dlvsym(library, name, version);
	assert(function);
	errno = 0;
	return function;
}

int main(void)
{
	void *(*import_device)(int) = find("ibv_import_device", "IBVERBS_1.10");
	assert(import_device(-1) == NULL && errno == EOPNOTSUPP);

	int (*dealloc_dmah)(void *) = find("ibv_dealloc_dmah", "IBVERBS_1.15");
	assert(dealloc_dmah(NULL) == EOPNOTSUPP && errno == EOPNOTSUPP);

	int (*export_fd)(void *) = find("ibv_dm_export_dmabuf_fd", "IBVERBS_1.16");
	assert(export_fd(NULL) == -1 && errno == EOPNOTSUPP);

	puts("refused");
}
