/* A pretend CUDA driver, for tests on machines with no GPU. It has one or two devices, asynchronous
 * streams and no kernels. It is never evidence that something works on a GPU.
 *
 * Run `build.sh DIR` and put DIR on LD_LIBRARY_PATH. The knobs:
 *
 *   PRETEND_CUDA_FAIL=cuMemCreate=801,...  The named calls return that code; `_v2` may be left off.
 *                                          cuMemHostRegister.readonly names read-only registration.
 *   PRETEND_CUDA_FAIL=cuEventCreate=2@3    With `@N`, only the process's Nth such call fails.
 *   PRETEND_CUDA_KILL=cuMemcpyAsync@3      The Nth such call kills every context, before it runs.
 *   PRETEND_CUDA_MEMORY=BYTES              The device memory that this process may allocate.
 *   PRETEND_CUDA_INTEGRATED=1              The device says that it is integrated, as a Jetson's is.
 *   PRETEND_CUDA_CALLS=FILE                Gets a "name count" line for each call used, at exit.
 *                                          A call that has a `_v2` name is counted under it.
 *   PRETEND_CUDA_UUID=HEX                  The device's UUID; "GPU-" and dashes are skipped.
 *                                          The second device's is greater by 1 in its last byte.
 *   PRETEND_CUDA_DEVICES=2                 The machine has two devices.
 *   PRETEND_CUDA_PEER=none|corrupt         They have no peer access, or claim it and copy wrongly.
 *   CUDA_VISIBLE_DEVICES=1,0               Which are seen, in which order. Empty or -1: none.
 *
 * A device reaches the memory of the other only after cuMemSetAccess for mapped memory, or after
 * cuCtxEnablePeerAccess for the rest. Memory of a device that is not seen cannot be imported.
 *
 * A test can do the same at run time, through these functions, which it finds with dlsym. Each
 * returns a CUresult.
 *
 *   pretendFailOnce(const char *name, uint64_t nth, int code)
 *       The Nth such call from now on, where 1 is the next, returns that code and does nothing.
 *   pretendKillContext(CUcontext context)
 *       Kills that context, or every context if it is null.
 *   pretendCountCalls(const char *name, uint64_t *count)
 *       Tells how often that call has been made.
 *   pretendSetHook(int (*hook)(const char *name))
 *       Calls the hook at the start of every driver call, on the calling thread. If it returns a
 *       code other than 0, the call returns that and does nothing. It must not call the driver.
 *   pretendCountObjects(uint64_t *count)
 *       Tells how many allocations, mappings, registrations, streams and events exist.
 *
 * pretendIsCalledBy(pid_t thread) takes no lock, and returns 1 while that thread is in the call that
 * began last. It tells the driver's own system calls from those of its user.
 *
 * windows/build.sh builds it as nvcuda.dll. Like WDDM, that holds back cuStreamWriteValue32 until a
 * query or a wait needs it.
 *
 * A killed context is like one whose kernel has faulted. Its queued work never runs, and every
 * call in it or on its streams and events returns 700 (CUDA_ERROR_ILLEGAL_ADDRESS), as do the
 * waits that were under way. It can still be pushed, popped and destroyed.
 *
 * One lock guards all state. Entry points take it with ENTER, and everything declared here
 * expects it to be held. */
#pragma once

#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define RESULTS(X)                                                                                 \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(NO_DEVICE, 100)                \
    X(INVALID_DEVICE, 101) X(INVALID_CONTEXT, 201) X(ALREADY_MAPPED, 208)                       \
    X(PEER_ACCESS_UNSUPPORTED, 217) X(PEER_ACCESS_ALREADY_ENABLED, 704)                            \
    X(OPERATING_SYSTEM, 304) X(INVALID_HANDLE, 400) X(NOT_FOUND, 500) X(NOT_READY, 600)            \
    X(ILLEGAL_ADDRESS, 700) X(HOST_MEMORY_ALREADY_REGISTERED, 712)                                 \
    X(HOST_MEMORY_NOT_REGISTERED, 713) X(NOT_PERMITTED, 800) X(NOT_SUPPORTED, 801) X(UNKNOWN, 999)
#define ENUMERATOR(name, code) name = code,
typedef enum { SUCCESS, RESULTS(ENUMERATOR) } Result;

enum { PITCH = 512, GRANULARITY = 2 << 20, MAX_DEVICES = 2, MAX_PEERS = 16 };
enum { NO_ACCESS = 0, READ = 1, READ_WRITE = 3 };
enum { HOST = 1, DEVICE = 2, ARRAY = 3, UNIFIED = 4 };

#define API __attribute__((visibility("default"))) Result
#define ALIAS(name, target) extern __typeof__(target) name __attribute__((alias(#target), visibility("default")))
#define REQUIRE(condition, error) do { if (!(condition)) return error; } while (0)
#define TRY(call) do { Result result_ = (call); if (result_) return result_; } while (0)
#define EACH(item, list) for (__typeof__(list) item = (list); item; item = item->next)
#define UNLINK(item, list)                                                                         \
    do {                                                                                           \
        __typeof__(list) *link_ = &(list);                                                         \
        while (*link_ != (item)) link_ = &(*link_)->next;                                          \
        *link_ = (item)->next;                                                                     \
    } while (0)
#define NEW(type, ...) ((type *)duplicate(&(type){__VA_ARGS__}, sizeof(type)))

/* calls.c */
typedef enum { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT } Needs;
typedef struct Call { struct Call *next; const char *name; uint64_t count; } Call;
extern pthread_mutex_t lock;
Result enter(Call *call, Needs needs);
void leave(const Result *entered);
Result injected_failure(const char *name, uint64_t count);
void *duplicate(const void *value, size_t size);

/* Counts the call, returns early if it is to fail, and holds the lock until the function ends. */
#define ENTER(needs)                                                                               \
    static Call call_ = {.name = __func__};                                                        \
    __attribute__((cleanup(leave))) const Result entered_ = enter(&call_, needs);                  \
    TRY(entered_)

/* device.c */
extern bool initialized;
Result check_device(int device);
int physical_device(int device);
int visible_device(int physical); /* -1 if it is not seen. */
bool are_peers(int device, int other);
bool peer_copies_corrupt(void);

/* context.c */
typedef struct Context {
    struct Context *next, *peers[MAX_PEERS];
    struct Stream *null_stream;
    int device;
    bool alive, killed, is_primary;
} Context;
bool has_peer(const Context *context, const Context *peer);
Context *current_context(void);
Result check_context(const Context *context);
void kill_contexts(const Context *only); /* Null means all. */

/* stream.c */
typedef struct Stream Stream;
/* Runs `function` on a copy of `data`, on the stream's thread and without the lock. */
Result submit(Stream *handle, void (*function)(void *), const void *data, size_t size, bool wait);
void hold_last_work(void); /* Until somebody asks about it, or waits for it. */
Result drain(Context *context);
void abandon_killed_work(void);
uint64_t count_streams_and_events(void);
void close_streams(Context *context);

/* graphics.c */
Result locate_array(char **start, size_t *pitch, const void *handle, size_t width, size_t height);

/* ranges.c */
typedef struct Backing {
    struct Backing *next;
    int fd, references, device;
    size_t size, charge; /* Imported memory is not charged to this process. */
    bool shareable, released;
} Backing;
typedef enum { ALLOCATED = 1, OPENED = 2, MAPPED = 4, RESERVED = 8, PINNED = 16, REGISTERED = 32 } Kind;
enum { ON_DEVICE = ALLOCATED | OPENED | MAPPED, ON_HOST = PINNED | REGISTERED };
typedef struct Range {
    struct Range *next;
    Kind kind;
    char *base;  /* The caller's address, which on the device faults when touched. */
    char *bytes; /* Where the contents are. */
    size_t size;
    int access[MAX_DEVICES], opens;
    uint64_t id;
    Context *context;
    Backing *backing;
} Range;
extern Range *ranges;
size_t round_up(size_t size, size_t step);
Result create_backing(Backing **backing, const char *name, size_t size, int device);
Result adopt_backing(Backing **backing, const char *name, int fd);
Backing *find_backing(const Backing *handle);
void release_backing(Backing *backing);
char *reserve_addresses(size_t size, size_t alignment);
Range *add_range(Kind kind, char *base, size_t size);
Result map_backing(Kind kind, char *base, Backing *backing);
Range *find_range(int kinds, const char *base, size_t size); /* Any that overlaps. */
bool contains(const Range *range, const char *base, size_t size);
int access_of(const Context *context, const Range *range);
Result free_range(int kinds, const char *base);
void free_ranges(Context *context);
uint64_t count_ranges_and_backings(void);
