/* Page-locked host memory, which the device sees at the same address. */
#include "driver.h"
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

enum { REGISTER_READ_ONLY = 0x08 };

/* Whether the process has all of these bytes mapped with this access. */
static bool is_mapped(const char *base, size_t size, int access) {
#ifdef _WIN32
    return has_access(base, size, access != READ);
#else
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    uintptr_t covered = (uintptr_t)base, start, end;
    char mode[5];
    while (fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &start, &end, mode) == 3)
        if (start <= covered && covered < end && mode[0] == 'r' && (access == READ || mode[1] == 'w'))
            covered = end;
    fclose(maps);
    return covered - (uintptr_t)base >= size;
#endif
}

API cuMemAllocHost_v2(char **pointer, size_t size) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(size > 0, INVALID_VALUE);
    char *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(base != MAP_FAILED, OUT_OF_MEMORY);
    *pointer = add_range(PINNED, base, size)->base;
    return SUCCESS;
}

API cuMemFreeHost(char *pointer) {
    ENTER(NEEDS_CONTEXT);
    return free_range(PINNED, pointer);
}

API cuMemHostRegister_v2(char *pointer, size_t size, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    int access = flags & REGISTER_READ_ONLY ? READ : READ_WRITE;
    static uint64_t read_only_calls;
    if (access == READ) TRY(injected_failure("cuMemHostRegister.readonly", ++read_only_calls));
    REQUIRE(size > 0 && is_mapped(pointer, size, access), INVALID_VALUE);
    REQUIRE(!find_range(ON_HOST, pointer, size), HOST_MEMORY_ALREADY_REGISTERED);
    Range *range = add_range(REGISTERED, pointer, size);
    for (int device = 0; device < MAX_DEVICES; device++) range->access[device] = access;
    return SUCCESS;
}

API cuMemHostUnregister(char *pointer) {
    ENTER(NEEDS_CONTEXT);
    return free_range(REGISTERED, pointer) ? HOST_MEMORY_NOT_REGISTERED : SUCCESS;
}

API cuMemHostGetDevicePointer_v2(char **device_pointer, char *pointer, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(flags == 0 && find_range(ON_HOST, pointer, 1), INVALID_VALUE);
    *device_pointer = pointer;
    return SUCCESS;
}
