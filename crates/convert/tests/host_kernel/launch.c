/* Gives the pretend driver our kernel, in place of its own calls that refuse every kernel. */
#include "driver.h"
#include <stdio.h>

typedef struct { unsigned x, y, z; } Index;
typedef struct { bool is_inline; Index grid, block; void *argument; Context *context; } Launch;
enum { INLINE = 1, FROM_MEMORY };

size_t argument_size(bool is_inline);
void run_kernel(bool is_inline, Index grid, Index block, void *argument);
Result cuLaunchHostFunc(Stream *stream, void (*function)(void *), void *data);

/* The ranges that this launch last read and wrote. */
static _Thread_local Range recent[2];
static _Thread_local Context *running_in;

char *reach(uint64_t address, size_t size, bool writes) {
    char *start = (char *)address;
    Range *range = &recent[writes];
    if (!contains(range, start, size)) {
        pthread_mutex_lock(&lock);
        Range *found = find_range(ON_DEVICE | ON_HOST, start, 1);
        bool is_allowed = found && access_of(running_in, found) >= (writes ? READ_WRITE : READ);
        *range = is_allowed ? *found : (Range){0};
        pthread_mutex_unlock(&lock);
    }
    if (!contains(range, start, size) || address % size) {
        fprintf(stderr, "the kernel cannot %s %zu bytes at %p\n", writes ? "write" : "read", size, start);
        abort();
    }
    return range->bytes + (start - range->base);
}

static void run(void *data) {
    Launch *launch = data;
    memset(recent, 0, sizeof recent);
    running_in = launch->context;
    run_kernel(launch->is_inline, launch->grid, launch->block, launch->argument);
    free(launch->argument);
    free(launch);
}

API cuModuleLoadData(const char **module, const char *ptx) {
    *module = ptx;
    return SUCCESS;
}

API cuModuleGetFunction(uintptr_t *function, const char *module, const char *name) {
    REQUIRE(strstr(module, name), NOT_FOUND);
    *function = strcmp(name, "convert_inline") ? FROM_MEMORY : INLINE;
    return SUCCESS;
}

API cuLaunchKernel(uintptr_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, Stream *stream, void **arguments, void **extra) {
    REQUIRE(gx && gy && gz && gy <= 65535 && gz <= 65535, INVALID_VALUE);
    REQUIRE(bx * by <= 128 && bz == 1 && !shared && !extra, INVALID_VALUE);
    void *argument = duplicate(arguments[0], argument_size(function == INLINE));
    Launch *launch = NEW(Launch, function == INLINE, {gx, gy, gz}, {bx, by, bz}, argument, current_context());
    return cuLaunchHostFunc(stream, run, launch);
}
