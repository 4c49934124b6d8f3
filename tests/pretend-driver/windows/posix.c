/* See posix.h. */
#include "posix.h"
#include <string.h>
#include <windows.h>

static HANDLE handle(int fd) { return (HANDLE)(intptr_t)fd; }

static int copy_from(HANDLE process, int fd) {
    HANDLE copy;
    bool copied = DuplicateHandle(process, handle(fd), GetCurrentProcess(), &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
    return copied ? (intptr_t)copy : -1;
}

int memfd_create(const char *name, int flags) {
    static unsigned count;
    char path[2 * MAX_PATH];
    (void)flags;
    int length = GetTempPathA(MAX_PATH, path);
    snprintf(path + length, MAX_PATH, "%s~%lu~%llu~%u", name, GetCurrentProcessId(), GetTickCount64(), count++);
    return (intptr_t)CreateFileA(path, GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_NEW,
                                 FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, NULL);
}

int file_resize(int fd, size_t size) {
    LARGE_INTEGER end = {.QuadPart = size};
    return SetFilePointerEx(handle(fd), end, NULL, FILE_BEGIN) && SetEndOfFile(handle(fd)) ? 0 : -1;
}

int file_close(int fd) { return fd > 0 && CloseHandle(handle(fd)) ? 0 : -1; }

int fcntl(int fd, int command, int lowest) {
    (void)command, (void)lowest;
    return copy_from(GetCurrentProcess(), fd);
}

int file_describe(int fd, struct file_status *status) {
    BY_HANDLE_FILE_INFORMATION file;
    if (!GetFileInformationByHandle(handle(fd), &file)) return -1;
    /* A file's index is soon used again, and its name never is. */
    char name[MAX_PATH] = "";
    GetFinalPathNameByHandleA(handle(fd), name, sizeof name, 0);
    *status = (struct file_status){0, (uint64_t)file.nFileSizeHigh << 32 | file.nFileSizeLow, S_IFREG};
    for (const char *letter = name; *letter; letter++) status->st_ino = status->st_ino * 131 + *letter;
    return 0;
}

int file_open(const char *path, int flags) {
    int pid = GetCurrentProcessId(), fd = atoi(strrchr(path, '/') + 1);
    (void)flags;
    sscanf(path, "/proc/%d", &pid);
    HANDLE process = OpenProcess(PROCESS_DUP_HANDLE, FALSE, pid);
    fd = copy_from(process, fd);
    CloseHandle(process);
    return fd;
}

int file_status(const char *path, struct file_status *status) {
    int fd = file_open(path, 0), outcome = file_describe(fd, status);
    file_close(fd);
    return outcome;
}

ssize_t readlink(const char *path, char *target, size_t size) {
    char name[MAX_PATH];
    if (!GetFinalPathNameByHandleA(handle(atoi(strrchr(path, '/') + 1)), name, sizeof name, 0)) return -1;
    const char *file = strrchr(name, '\\') + 1;
    return snprintf(target, size, "/memfd:%.*s (deleted)", (int)strcspn(file, "~"), file);
}

void *mmap(void *at, size_t size, int access, int flags, int fd, size_t offset) {
    if (access == PROT_NONE) return VirtualAlloc(at, size, MEM_RESERVE, PAGE_NOACCESS);
    if (flags != MAP_SHARED) return VirtualAlloc(at, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    HANDLE mapping = CreateFileMappingA(handle(fd), NULL, PAGE_READWRITE, 0, 0, NULL);
    void *view = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, offset, size);
    CloseHandle(mapping);
    return view;
}

/* Addresses that are only reserved are kept, since Windows cannot give back a part of them. */
int munmap(void *base, size_t size) {
    MEMORY_BASIC_INFORMATION range;
    if (!size || !VirtualQuery(base, &range, sizeof range) || range.State != MEM_COMMIT) return 0;
    return (range.Type == MEM_MAPPED ? UnmapViewOfFile(base) : VirtualFree(base, 0, MEM_RELEASE)) ? 0 : -1;
}

bool has_access(const char *base, size_t size, bool writable) {
    MEMORY_BASIC_INFORMATION range;
    DWORD allowed = PAGE_READWRITE | (writable ? 0 : PAGE_READONLY);
    for (const char *at = base; at < base + size; at = (char *)range.BaseAddress + range.RegionSize)
        if (!VirtualQuery(at, &range, sizeof range) || !(range.Protect & allowed)) return false;
    return true;
}

int getpagesize(void) { return 4096; }

pid_t gettid(void) { return GetCurrentThreadId(); }

/* The library stays loaded, because its threads and its settings outlive a FreeLibrary. */
__attribute__((constructor)) static void stay_loaded(void) {
    HMODULE self;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, (char *)stay_loaded, &self);
}
