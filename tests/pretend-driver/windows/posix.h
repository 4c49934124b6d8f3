/* The Linux calls that the pretend driver makes, for its build as nvcuda.dll. A descriptor is a
 * Win32 handle, and a memfd is a temporary file. Each does only what this driver asks of it. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROT_NONE, PROT_READ, PROT_WRITE, MAP_SHARED, MAP_PRIVATE = 0, MAP_ANONYMOUS = 0 };
enum { MFD_CLOEXEC, F_DUPFD_CLOEXEC, O_CLOEXEC };
#define MAP_FAILED NULL

struct file_status { uint64_t st_ino, st_size; int st_mode; };

int memfd_create(const char *name, int flags);
int file_resize(int fd, size_t size);
int file_close(int fd);
int fcntl(int fd, int command, int lowest);
int file_describe(int fd, struct file_status *status);
/* These three take a path of the form /proc/PID/fd/FD. */
int file_open(const char *path, int flags);
int file_status(const char *path, struct file_status *status);
ssize_t readlink(const char *path, char *target, size_t size);

void *mmap(void *at, size_t size, int access, int flags, int fd, size_t offset);
int munmap(void *base, size_t size);
bool has_access(const char *base, size_t size, bool writable);
int getpagesize(void);
pid_t gettid(void);

#undef ftruncate
#undef fstat
#undef stat
#define ftruncate file_resize
#define close file_close
#define fstat file_describe
#define open file_open
#define stat file_status
#define fopen(path, mode) fopen(path, (char[]){mode[0], 0})
