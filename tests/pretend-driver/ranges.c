/* The table of addresses that the driver knows, and the memfds behind device memory. */
#include "driver.h"
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

Range *ranges;
static Backing *backings;
static size_t used;

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static size_t capacity(void) {
    const char *limit = getenv("PRETEND_CUDA_MEMORY");
    return limit ? strtoull(limit, NULL, 10) : (size_t)16 << 30;
}

Result create_backing(Backing **backing, const char *name, size_t size, int device) {
    char full_name[48];
    snprintf(full_name, sizeof full_name, "%s-%d", name, physical_device(device));
    REQUIRE(size > 0, INVALID_VALUE);
    REQUIRE(size <= capacity() && used <= capacity() - size, OUT_OF_MEMORY);
    int fd = memfd_create(full_name, MFD_CLOEXEC);
    REQUIRE(fd >= 0, OUT_OF_MEMORY);
    if (ftruncate(fd, size)) {
        close(fd);
        return OUT_OF_MEMORY;
    }
    used += size;
    *backing = backings = NEW(Backing, backings, fd, .references = 1, .device = device, .size = size,
                              .charge = size);
    return SUCCESS;
}

/* Takes `fd`, and refuses it unless it has this name and is on a device that is seen. A number after
 * the name says which, and with none it is the first. */
Result adopt_backing(Backing **backing, const char *name, int fd) {
    char path[32], expected[64], target[64] = "";
    struct stat status;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int length = snprintf(expected, sizeof expected, "/memfd:%s", name);
    bool is_ours = readlink(path, target, sizeof target - 1) >= 0 && !strncmp(target, expected, length) &&
                   !fstat(fd, &status);
    int device = is_ours ? visible_device(atoi(target + length + 1)) : -1;
    if (device < 0) {
        close(fd);
        return is_ours ? INVALID_DEVICE : INVALID_VALUE;
    }
    *backing = backings = NEW(Backing, backings, fd, .references = 1, .device = device, .size = status.st_size);
    return SUCCESS;
}

Backing *find_backing(const Backing *handle) {
    EACH(backing, backings) if (backing == handle && !backing->released) return backing;
    return NULL;
}

void release_backing(Backing *backing) {
    if (--backing->references > 0) return;
    used -= backing->charge;
    close(backing->fd);
    UNLINK(backing, backings);
    free(backing);
}

char *reserve_addresses(size_t size, size_t alignment) {
    size_t length = round_up(size, getpagesize());
    char *start = mmap(NULL, length + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    size_t skipped = round_up((uintptr_t)start, alignment) - (uintptr_t)start;
    if (skipped) munmap(start, skipped);
    munmap(start + skipped + length, alignment - skipped);
    return start + skipped;
}

Range *add_range(Kind kind, char *base, size_t size) {
    static uint64_t last_id;
    int access = kind == MAPPED ? NO_ACCESS : READ_WRITE;
    return ranges = NEW(Range, ranges, kind, .base = base, .bytes = base, .size = size, .id = ++last_id,
                        .access = {access, access}, .opens = 1,
                        .context = kind & (MAPPED | RESERVED) ? NULL : current_context());
}

Result map_backing(Kind kind, char *base, Backing *backing) {
    char *bytes = mmap(NULL, backing->size, PROT_READ | PROT_WRITE, MAP_SHARED, backing->fd, 0);
    REQUIRE(bytes != MAP_FAILED, OUT_OF_MEMORY);
    Range *range = add_range(kind, base, backing->size);
    range->bytes = bytes;
    range->backing = backing;
    backing->references++;
    return SUCCESS;
}

Range *find_range(int kinds, const char *base, size_t size) {
    EACH(range, ranges) {
        uintptr_t offset = (uintptr_t)base - (uintptr_t)range->base;
        if ((range->kind & kinds) && (offset < range->size || -offset < size)) return range;
    }
    return NULL;
}

bool contains(const Range *range, const char *base, size_t size) {
    return range && size <= range->size && (uintptr_t)base - (uintptr_t)range->base <= range->size - size;
}

/* What work in that context may do with the range. */
int access_of(const Context *context, const Range *range) {
    bool is_elsewhere = range->kind & (ALLOCATED | OPENED) && range->context->device != context->device;
    return is_elsewhere && !has_peer(context, range->context) ? NO_ACCESS : range->access[context->device];
}

static void remove_range(Range *range) {
    if (range->backing) {
        munmap(range->bytes, range->size);
        release_backing(range->backing);
    }
    if (!(range->kind & (MAPPED | REGISTERED))) munmap(range->base, range->size);
    UNLINK(range, ranges);
    free(range);
}

/* Waits for one context's work first. Work of another context that uses the range faults. */
Result free_range(int kinds, const char *base) {
    Range *range = find_range(kinds, base, 1);
    if (range && range->kind != RESERVED) drain(range->context ? range->context : current_context());
    range = find_range(kinds, base, 1); /* Waiting lets go of the lock. */
    REQUIRE(range && range->base == base, INVALID_VALUE);
    if (--range->opens == 0) remove_range(range);
    return SUCCESS;
}

void free_ranges(Context *context) {
    for (Range *range = ranges, *next; range; range = next) {
        next = range->next;
        if (range->context == context) remove_range(range);
    }
}

uint64_t count_ranges_and_backings(void) {
    uint64_t count = 0;
    EACH(range, ranges) count++;
    EACH(backing, backings) count++;
    return count;
}

API cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER(NEEDS_CONTEXT);
    *total = capacity();
    *available = *total > used ? *total - used : 0;
    return SUCCESS;
}

API cuMemGetAddressRange_v2(char **base, size_t *size, char *pointer) {
    ENTER(NEEDS_CONTEXT);
    Range *range = find_range(ON_DEVICE | ON_HOST, pointer, 1);
    REQUIRE(range, NOT_FOUND);
    if (base) *base = range->base;
    if (size) *size = range->size;
    return SUCCESS;
}

API cuPointerGetAttribute(void *value, int attribute, char *pointer) {
    enum { CONTEXT = 1, MEMORY_TYPE, DEVICE_POINTER, BUFFER_ID = 7, IS_MANAGED, DEVICE_ORDINAL,
           IS_LEGACY_CUDA_IPC_CAPABLE, RANGE_START_ADDR, RANGE_SIZE };
    ENTER(NEEDS_INIT);
    Range *range = find_range(ON_DEVICE | ON_HOST, pointer, 1);
    REQUIRE(range, INVALID_VALUE);
    Range *whole = range->kind == MAPPED ? find_range(RESERVED, pointer, 1) : range;
    switch (attribute) {
        case CONTEXT: *(Context **)value = range->context; break;
        case MEMORY_TYPE: *(int *)value = range->kind & ON_HOST ? HOST : DEVICE; break;
        case DEVICE_POINTER: *(char **)value = pointer; break;
        case BUFFER_ID: *(uint64_t *)value = range->id; break;
        case IS_MANAGED: *(int *)value = 0; break;
        case DEVICE_ORDINAL: *(int *)value = range->backing ? range->backing->device : range->context->device; break;
        case IS_LEGACY_CUDA_IPC_CAPABLE: *(int *)value = range->kind == ALLOCATED; break;
        case RANGE_START_ADDR: *(char **)value = whole->base; break;
        case RANGE_SIZE: *(size_t *)value = whole->size; break;
        default: return INVALID_VALUE;
    }
    return SUCCESS;
}
