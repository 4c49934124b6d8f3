// Forks, threads, exits, and other copies of the library in the process.

#include "check.h"

#include <sys/wait.h>

static void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void pass_one_frame(void) {
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    CHECK(!memcmp(frame->planes[0].data, "abcd", 4));
}

static void stream_in_a_child(int number) {
    pid_t child = fork();
    if (!child) {
        address = strdup(numbered(number));
        open_both();
        pass_one_frame();
        cudaipc_frame_release(frame, NULL);
        cudaipc_subscriber_free(subscriber);
        cudaipc_publisher_free(publisher);
        exit(0);
    }
    reap(child);
}

static void a_child_is_refused_its_parents_objects_and_frees_them_harmlessly(void) {
    stream_in_a_child(0);
    open_both();
    pass_one_frame();
    cudaipc_selector *selector;
    OK(cudaipc_selector_new(&selector));
    cudaipc_loan *second;
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_HOST, &loan));
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_HOST, &second));
    pid_t child = fork();
    if (!child) {
        const cudaipc_frame *none;
        size_t index;
        CHECK(!memcmp(frame->planes[0].data, "abcd", 4));
        INVALID(send_gray(NULL), "before a fork");
        INVALID(cudaipc_publisher_publish(publisher, second, NULL), "before a fork");
        INVALID(cudaipc_publisher_finish(publisher, CUDAIPC_FOREVER), "before a fork");
        INVALID(cudaipc_subscriber_next(subscriber, CUDAIPC_FOREVER, &none), "before a fork");
        INVALID(cudaipc_selector_next(selector, CUDAIPC_FOREVER, &index, &none), "before a fork");
        cudaipc_frame_release(frame, NULL);
        cudaipc_loan_discard(loan);
        cudaipc_selector_free(selector);
        cudaipc_subscriber_free(subscriber);
        cudaipc_publisher_free(publisher);
        exit(0);
    }
    reap(child);
    stream_in_a_child(1);
    CHECK(!access(address, F_OK));
    pass_one_frame();
    CHECK(frame->sequence == 1 && received().connections == 1 && published().subscribers == 1);
}

static void *send_for_ever(void *unused) {
    cudaipc_plane plane = {.data = "abcdefgh"};
    for (;;) OK(cudaipc_publisher_send(publisher, &gray, CUDAIPC_LOCATION_HOST, &plane, 1, NULL));
    return unused;
}

static atomic_int frames;

// It joins and leaves all the time, so that every part of the library is busy.
static void *receive_for_ever(void *at) {
    for (;;) {
        cudaipc_subscriber *own;
        const cudaipc_frame *got;
        OK(cudaipc_subscriber_new(at, NULL, &own));
        for (int i = 0; i < 5; i++, frames++) {
            OK(cudaipc_subscriber_next(own, CUDAIPC_FOREVER, &got));
            cudaipc_frame_release(got, NULL);
        }
        cudaipc_subscriber_free(own);
    }
    return NULL;
}

static void ignore(cudaipc_log_level level, const char *message, void *unused) {
    (void)level, (void)message, (void)unused;
}

static void keep_busy(cudaipc_ipc_mode mode) {
    cudaipc_publisher_options options = {sizeof options, CUDAIPC_DELIVERY_LOSSLESS, .ipc_mode = mode};
    OK(cudaipc_set_log(CUDAIPC_LOG_TRACE, ignore, NULL));
    OK(cudaipc_publisher_new(address, &options, &publisher));
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, send_for_ever, NULL));
    CHECK(!pthread_create(&thread, NULL, receive_for_ever, (void *)address));
}

static void a_fork_at_any_moment_leaves_the_child_a_working_library(void) {
    keep_busy(CUDAIPC_IPC_MODE_HOST);
    UNTIL(frames);
    for (int number = 0; number < 30; number++) stream_in_a_child(number);
    int so_far = frames;
    UNTIL(frames > so_far + 10);
}

static void an_exit_at_any_moment_is_clean(void) {
    for (int number = 0; number < 12; number++) {
        pid_t child = fork();
        if (!child) {
            keep_busy(1 + number % 4);
            UNTIL(frames >= number);
            exit(0);
        }
        reap(child);
    }
}

static sem_t gate;

static void finish_and_free(void) {
    size_t index;
    cudaipc_subscriber *both[2] = {subscriber};
    OK(cudaipc_subscriber_new(numbered(1), NULL, &both[1]));
    CHECK(cudaipc_subscriber_next_of(both, 2, 0, &index, &frame) == CUDAIPC_TIMEOUT);
    CHECK(cudaipc_publisher_finish(publisher, 0) == CUDAIPC_TIMEOUT);
    CUDA(cuLaunchHostFunc, stream, usleep, (void *)20000);
    OK(publish_on_gpu(NULL));
    sem_post(&gate);
    OK(cudaipc_publisher_finish(publisher, CUDAIPC_FOREVER));
    cudaipc_publisher_free(publisher);
    cudaipc_subscriber_free(subscriber);
    CHECK(access(address, F_OK));
}

// So does the destructor of a C++ global, which runs after the library's own exit handler.
static void an_exit_handler_can_finish_a_stream(void) {
    CHECK(!atexit(finish_and_free));
    open_gpu_publisher();
    cudaipc_subscriber *both[2];
    size_t index;
    for (int i = 0; i < 2; i++) OK(cudaipc_subscriber_new(numbered(i), NULL, &both[i]));
    CHECK(cudaipc_subscriber_next_of(both, 2, 0, &index, &frame) == CUDAIPC_TIMEOUT);
    subscriber = both[0];
    block(&gate);
    OK(publish_on_gpu(NULL));
}

static void finish_in_vain(void) {
    FAILS(cudaipc_publisher_finish(publisher, CUDAIPC_FOREVER), CUDAIPC_ERROR_CUDA, "ILLEGAL_ADDRESS");
}

static void an_exit_handler_does_not_wait_for_a_dead_context(void) {
    CHECK(!atexit(finish_in_vain));
    open_gpu_publisher();
    block(&gate);
    OK(publish_on_gpu(NULL));
    CUDA(pretendKillContext, context);
}

enum { SENDERS = 4, EACH = 50 };

static void *send_some(void *unused) {
    for (int i = 0; i < EACH; i++) OK(send_gray(NULL));
    return unused;
}

static void *release(void *held) {
    CHECK(!*cudaipc_last_error());
    cudaipc_frame_release(held, NULL);
    return NULL;
}

static void threads_share_a_publisher_release_frames_and_have_their_own_errors(void) {
    cudaipc_publisher_options options = {sizeof options, .delivery = CUDAIPC_DELIVERY_LOSSLESS};
    OK(cudaipc_publisher_new(address, &options, &publisher));
    join(NULL);
    CHECK(*cudaipc_last_error());
    pthread_t senders[SENDERS], releaser;
    for (int i = 0; i < SENDERS; i++) CHECK(!pthread_create(&senders[i], NULL, send_some, NULL));
    for (uint64_t number = 0; number < SENDERS * EACH; number++) {
        OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
        CHECK(frame->sequence == number && !memcmp(frame->planes[0].data, "abcd", 4));
        CHECK(!pthread_create(&releaser, NULL, release, (void *)frame) && !pthread_join(releaser, NULL));
    }
    for (int i = 0; i < SENDERS; i++) CHECK(!pthread_join(senders[i], NULL));
}

// Publishes a frame through a second copy of the library, as the plugin or the wheel would hold.
static void *publish_in_another_copy(cudaipc_ipc_mode mode) {
    void *copy = dlopen("libcudaipc-copy.so", RTLD_NOW);
    CHECK(copy);
    __typeof__(cudaipc_publisher_new) *make = dlsym(copy, "cudaipc_publisher_new");
    __typeof__(cudaipc_publisher_send) *send = dlsym(copy, "cudaipc_publisher_send");
    CHECK(make != cudaipc_publisher_new);
    OK(make(address, &(cudaipc_publisher_options){sizeof(cudaipc_publisher_options), .ipc_mode = mode}, &publisher));
    OK(send(publisher, &gray, CUDAIPC_LOCATION_HOST, &(cudaipc_plane){.data = "abcdefgh"}, 1, NULL));
    return copy;
}

static void expect_the_frame(cudaipc_ipc_mode mode) {
    char packed[8];
    OK(cudaipc_subscriber_new(address, NULL, &subscriber));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    OK(cudaipc_frame_download(frame, packed, sizeof packed));
    CHECK(frame->ipc_mode == mode && !memcmp(packed, "abcdefgh", 8));
}

static void legacy_memory_crosses_between_two_copies_of_the_library(void) {
    publish_in_another_copy(CUDAIPC_IPC_MODE_LEGACY);
    expect_the_frame(CUDAIPC_IPC_MODE_LEGACY);
}

static void the_library_and_its_threads_outlive_a_dlclose(void) {
    CHECK(!dlclose(publish_in_another_copy(CUDAIPC_IPC_MODE_HOST)));
    CHECK(dlopen("libcudaipc-copy.so", RTLD_NOW | RTLD_NOLOAD));
    expect_the_frame(CUDAIPC_IPC_MODE_HOST);
}

int main(int argc, char **argv) {
    CASE(a_child_is_refused_its_parents_objects_and_frees_them_harmlessly);
    CASE(a_fork_at_any_moment_leaves_the_child_a_working_library);
    CASE(an_exit_at_any_moment_is_clean);
    CASE(an_exit_handler_can_finish_a_stream);
    CASE(an_exit_handler_does_not_wait_for_a_dead_context);
    CASE(threads_share_a_publisher_release_frames_and_have_their_own_errors);
    CASE(legacy_memory_crosses_between_two_copies_of_the_library);
    CASE(the_library_and_its_threads_outlive_a_dlclose);
    CHECK(!"a known case");
}
