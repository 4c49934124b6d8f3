/* cuMemAlloc memory and its IPC handles, which name a descriptor of the exporting process. */
#include "driver.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char NAME[] = "pretend-cuda-legacy";

typedef struct { int32_t pid, fd; uint64_t inode; char unused[48]; } Handle;
_Static_assert(sizeof(Handle) == 64, "the size of CUipcMemHandle");

static uint64_t inode_of(int fd) {
    struct stat status;
    return fstat(fd, &status) ? 0 : status.st_ino;
}

/* Takes the caller's reference to `backing`. */
static Result place(char **pointer, Kind kind, Backing *backing) {
    char *base = reserve_addresses(backing->size, GRANULARITY);
    Result result = base ? map_backing(kind, base, backing) : OUT_OF_MEMORY;
    if (result == SUCCESS) *pointer = base;
    else if (base) munmap(base, backing->size);
    release_backing(backing);
    return result;
}

static Result allocate(char **pointer, size_t size) {
    Backing *backing;
    TRY(create_backing(&backing, NAME, size, current_context()->device));
    return place(pointer, ALLOCATED, backing);
}

API cuMemAlloc_v2(char **pointer, size_t size) {
    ENTER(NEEDS_CONTEXT);
    return allocate(pointer, size);
}

API cuMemAllocPitch_v2(char **pointer, size_t *pitch, size_t width, size_t height, unsigned element) {
    ENTER(NEEDS_CONTEXT);
    REQUIRE(element == 4 || element == 8 || element == 16, INVALID_VALUE);
    *pitch = round_up(width, PITCH);
    return allocate(pointer, *pitch * height);
}

API cuMemFree_v2(char *pointer) {
    ENTER(NEEDS_CONTEXT);
    return pointer ? free_range(ALLOCATED, pointer) : SUCCESS;
}

API cuIpcGetMemHandle(Handle *handle, char *pointer) {
    ENTER(NEEDS_CONTEXT);
    Range *range = find_range(ALLOCATED, pointer, 1);
    REQUIRE(range, INVALID_VALUE);
    *handle = (Handle){.pid = getpid(), .fd = range->backing->fd, .inode = inode_of(range->backing->fd)};
    return SUCCESS;
}

API cuIpcOpenMemHandle_v2(char **pointer, Handle handle, unsigned flags) {
    ENTER(NEEDS_CONTEXT);
    (void)flags;
    REQUIRE(handle.pid != getpid(), INVALID_CONTEXT);
    EACH(range, ranges) {
        if (range->kind != OPENED || inode_of(range->backing->fd) != handle.inode) continue;
        REQUIRE(range->context == current_context(), ALREADY_MAPPED);
        range->opens++;
        *pointer = range->base;
        return SUCCESS;
    }

    char path[48];
    struct stat status;
    Backing *backing;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    REQUIRE(!stat(path, &status) && S_ISREG(status.st_mode) && status.st_ino == handle.inode, INVALID_HANDLE);
    TRY(adopt_backing(&backing, NAME, open(path, O_RDWR | O_CLOEXEC)));
    return place(pointer, OPENED, backing);
}
ALIAS(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2);

API cuIpcCloseMemHandle(char *pointer) {
    ENTER(NEEDS_CONTEXT);
    return free_range(OPENED, pointer);
}
