// How streams end, fail, crowd and mix, on the host and on the pretend driver.

#include "check.h"

static char notices[4096];

static void collect(const char *message, bool is_warning, void *unused) {
    (void)unused;
    size_t used = strlen(notices);
    snprintf(notices + used, sizeof notices - used, "%d %s\n", is_warning, message);
}

static void a_failure_is_an_error_or_with_reconnection_a_warning_and_never_an_end(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .on_notice = collect});
    cudaipc_subscriber *patient = subscriber;
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .no_reconnect = true});
    OK(send_gray(NULL));
    INVALID(cudaipc_publisher_fail(publisher, NULL), "reason must not be null");
    OK(cudaipc_publisher_fail(publisher, "no camera \xff"));
    OK(cudaipc_publisher_finish(publisher, PATIENCE));

    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    FAILS(cudaipc_subscriber_next(subscriber, PATIENCE, &frame), CUDAIPC_ERROR_PUBLISHER_FAILED,
          "failed: no camera");
    OK(cudaipc_subscriber_next(patient, PATIENCE, &frame));
    while (!strstr(notices, "1 the publisher failed"))
        CHECK(cudaipc_subscriber_next(patient, 1, &frame) != CUDAIPC_END);
    CHECK(strstr(notices, "no camera"));
}

static void ignore_eos_carries_on_into_the_next_publisher(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .ignore_eos = true});
    for (int stream = 0; stream < 2; stream++) {
        OK(send_gray(NULL));
        OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
        OK(cudaipc_publisher_finish(publisher, PATIENCE));
        cudaipc_publisher_free(publisher);
        OK(cudaipc_publisher_new(address, NULL, &publisher));
    }
    CHECK(received().connections == 2);
}

static void crowding_frames_are_counted_copies_only_if_asked_and_remedies_have_c_names(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    cudaipc_subscriber_options options = {sizeof options, .buffer_size = 4, .on_notice = collect};
    join(&options);
    cudaipc_subscriber *lent = subscriber;
    options.copy_when_crowded = true;
    join(&options);
    for (int number = 0; number < 10; number++) {
        OK(send_gray(NULL));
        OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
        CHECK(frame->is_copy == (number >= 3) && !memcmp(frame->planes[0].data, "abcd", 4));
        if (number >= 4) continue;
        OK(cudaipc_subscriber_next(lent, PATIENCE, &frame));
        CHECK(!frame->is_copy);
    }
    CHECK(received().copied == 7 && strstr(notices, "raise buffer_size"));
    CHECK(cudaipc_subscriber_next(lent, 0, &frame) == CUDAIPC_TIMEOUT);
}

static void max_rate_spaces_the_frames_and_drops_none(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    cudaipc_subscriber_options options = {sizeof options, .max_rate = -1};
    INVALID(cudaipc_subscriber_new(address, &options, &subscriber), "not a possible rate");
    options.max_rate = 10;
    join(&options);
    cudaipc_plane plane = {.data = "abcdefgh"};
    for (uint64_t number = 0; number < 20; number++) {
        cudaipc_frame_options at = {
            sizeof at, .has_pts = true, .pts_ns = number * 20000000, .duration_ns = 20000000};
        OK(cudaipc_publisher_send(publisher, &gray, CUDAIPC_LOCATION_HOST, &plane, 1, &at));
        if (number % 5) continue;
        OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
        CHECK(frame->sequence == number && !frame->dropped && frame->duration_ns == 100000000);
    }
    CHECK(!received().dropped && !published().dropped);
}

static void formats_that_alternate_keep_their_memory(void) {
    open_both();
    for (int number = 0; number < 100; number++) {
        cudaipc_format format = {sizeof format, "GRAY8", .width = 640, .height = number % 2 ? 8 : 480};
        OK(cudaipc_publisher_loan(publisher, &format, CUDAIPC_LOCATION_HOST, &loan));
        OK(cudaipc_publisher_publish(publisher, loan, NULL));
        OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
        CHECK(frame->format->height == format.height);
        cudaipc_frame_release(frame, NULL);
    }
    // Releases may be read up to a window late, for each of the two sizes.
    CHECK(received().regions_mapped <= 2 * 17);
}

static void a_subscriber_that_is_polled_rarely_connects(void) {
    cudaipc_publisher_options options = {sizeof options, .on_notice = collect};
    OK(cudaipc_publisher_new(address, &options, &publisher));
    OK(cudaipc_subscriber_new(address, NULL, &subscriber));
    CHECK(cudaipc_subscriber_next(subscriber, 0, &frame) == CUDAIPC_TIMEOUT);
    // Longer than the 5 s that version 0.1 allowed for a handshake.
    usleep(5300000);
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    UNTIL(strstr(notices, "joined"));
    CHECK(strstr(notices, "0 subscriber 1 (") == notices);
}

static atomic_int lines[CUDAIPC_LOG_TRACE + 1], mappings;

static void count(cudaipc_log_level level, const char *message, void *counts) {
    ((atomic_int *)counts)[level]++;
    mappings += !!strstr(message, "mapped region");
}

static void the_log_reaches_a_callback_up_to_its_level_until_it_is_replaced(void) {
    INVALID(cudaipc_set_log(6, count, lines), "CUDAIPC_LOG");
    OK(cudaipc_set_log(CUDAIPC_LOG_DEBUG, count, lines));
    open_both();
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    CHECK(lines[CUDAIPC_LOG_DEBUG] && mappings == 1 && !lines[CUDAIPC_LOG_TRACE]);
    OK(cudaipc_set_log(CUDAIPC_LOG_TRACE, count, lines));
    OK(send_gray(NULL));
    OK(cudaipc_set_log(CUDAIPC_LOG_TRACE, NULL, NULL));
    int traced = lines[CUDAIPC_LOG_TRACE];
    OK(send_gray(NULL));
    CHECK(traced && lines[CUDAIPC_LOG_TRACE] == traced);
}

static void a_selector_is_fair_and_follows_subscribers_that_come_and_go(void) {
    enum { STREAMS = 40, BUSY = 3 };
    cudaipc_publisher *publishers[BUSY];
    cudaipc_subscriber *all[STREAMS];
    cudaipc_selector *selector;
    size_t index;
    OK(cudaipc_selector_new(&selector));
    INVALID(cudaipc_selector_next(selector, CUDAIPC_FOREVER, &index, &frame), "at least one");
    for (size_t i = 0; i < STREAMS; i++) {
        OK(cudaipc_subscriber_new(numbered(i), NULL, &all[i]));
        OK(cudaipc_selector_add(selector, all[i], &index));
        CHECK(index == i);
    }
    INVALID(cudaipc_selector_add(selector, all[0], NULL), "in a selector");
    INVALID(cudaipc_subscriber_next(all[0], 0, &frame), "in a selector");
    CHECK(cudaipc_selector_next(selector, 10, &index, &frame) == CUDAIPC_TIMEOUT && index == SIZE_MAX);

    cudaipc_publisher_options lossless = {sizeof lossless, .delivery = CUDAIPC_DELIVERY_LOSSLESS};
    for (int i = 0; i < BUSY; i++) {
        OK(cudaipc_publisher_new(numbered(i), &lossless, &publishers[i]));
        publisher = publishers[i], subscriber = all[i];
        UNTIL(cudaipc_selector_next(selector, 0, &index, &frame) == CUDAIPC_TIMEOUT && received().connections);
    }
    CHECK(cudaipc_selector_next(selector, 0, &index, &frame) == CUDAIPC_TIMEOUT);
    for (int i = 0; i < 5 * BUSY; i++) {
        publisher = publishers[i % BUSY];
        OK(send_gray(NULL));
    }
    for (int round = 0; round < 5; round++) {
        unsigned seen = 0;
        for (int i = 0; i < BUSY; i++) {
            OK(cudaipc_selector_next(selector, PATIENCE, &index, &frame));
            CHECK(frame->sequence == (uint64_t)round);
            seen |= 1u << index;
            cudaipc_frame_release(frame, NULL);
        }
        CHECK(seen == (1u << BUSY) - 1);
    }

    OK(cudaipc_subscriber_set_interrupted(all[7], true));
    for (int i = 0; i < 2; i++)
        CHECK(cudaipc_selector_next(selector, PATIENCE, &index, &frame) == CUDAIPC_INTERRUPTED && index == 7);
    cudaipc_subscriber_free(all[7]);
    OK(cudaipc_subscriber_new(numbered(0), NULL, &all[7]));
    OK(cudaipc_selector_add(selector, all[7], &index));
    CHECK(index == 7);
    OK(cudaipc_selector_next(selector, PATIENCE, &index, &frame));
    CHECK(index == 7 && frame->sequence == 4);

    cudaipc_publisher_finish(publishers[1], 0);
    CHECK(cudaipc_selector_next(selector, PATIENCE, &index, &frame) == CUDAIPC_END && index == 1);
    cudaipc_selector_free(selector);
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_next(all[BUSY - 1], PATIENCE, &frame));
}

static void a_publisher_runs_at_most_sixteen_frames_ahead_of_its_gpu(void) {
    static sem_t gate;
    open_gpu_publisher();
    block(&gate);
    OK(cudaipc_publisher_set_interrupted(publisher, true));
    for (int number = 0; number < 16; number++) OK(publish_on_gpu(NULL));
    CHECK(publish_on_gpu(NULL) == CUDAIPC_INTERRUPTED);
    cudaipc_plane plane = {.data = "abcdefgh"};
    CHECK(cudaipc_publisher_send(publisher, &gray, 0, &plane, 1, NULL) == CUDAIPC_INTERRUPTED);
    OK(cudaipc_publisher_set_interrupted(publisher, false));
    CHECK(cudaipc_publisher_wait_for_room(publisher, 0) == CUDAIPC_TIMEOUT);
    sem_post(&gate);
    OK(publish_on_gpu(NULL));
    CHECK(published().sent == 17 && !published().copied);
}

static void a_loan_that_fails_to_publish_is_not_lent_again_while_it_is_written(void) {
    static sem_t gate;
    open_gpu_publisher();
    block(&gate);
    cudaipc_value flat = {.name = "flat"};
    cudaipc_frame_options bad[] = {
        {sizeof *bad, .stream = stream, .metas = &flat, .meta_count = 1}, {.size = 1}};
    for (int i = 0; i < 2; i++) {
        OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
        void *written = loan->planes[0].data;
        CHECK(cudaipc_publisher_publish(publisher, loan, &bad[i]) == CUDAIPC_ERROR_INVALID);
        OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
        CHECK(loan->planes[0].data != written);
    }
    sem_post(&gate);
}

static void finishing_ends_with_an_error_when_the_context_dies(void) {
    static sem_t gate;
    open_gpu_publisher();
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .no_reconnect = true});
    block(&gate);
    OK(publish_on_gpu(NULL));
    CHECK(cudaipc_subscriber_next(subscriber, 10, &frame) == CUDAIPC_TIMEOUT);
    CUDA(pretendKillContext, context);
    FAILS(cudaipc_publisher_finish(publisher, CUDAIPC_FOREVER), CUDAIPC_ERROR_CUDA, "ILLEGAL_ADDRESS");
    CHECK(cudaipc_subscriber_next(subscriber, CUDAIPC_FOREVER, &frame) == CUDAIPC_ERROR_PUBLISHER_FAILED);
}

static void falling_back_to_slower_memory_is_a_warning(void) {
    setenv("PRETEND_CUDA_FAIL", "cuMemCreate=801", 1);
    open_gpu();
    cudaipc_publisher_options options = {sizeof options, .on_notice = collect};
    OK(cudaipc_publisher_new(address, &options, &publisher));
    OK(publish_on_gpu(NULL));
    UNTIL(strstr(notices, "1 chose pinned memory"));

    options.ipc_mode = CUDAIPC_IPC_MODE_MMAP;
    OK(cudaipc_publisher_new(numbered(1), &options, &publisher));
    FAILS(send_gray(NULL), CUDAIPC_ERROR_UNSUPPORTED, "another ipc_mode");
}

static void with_wait_on_gpu_a_frame_comes_before_its_write_and_an_interruption_gives_that_up(void) {
    static sem_t gate;
    open_gpu_publisher();
    cudaipc_subscriber_options options = {sizeof options, .wait_on = 2, .on_notice = collect};
    INVALID(cudaipc_subscriber_new(address, &options, &subscriber), "CUDAIPC_WAIT_ON");
    options.wait_on = CUDAIPC_WAIT_ON_GPU;
    join(&options);
    for (int is_interrupted = 0; is_interrupted < 2; is_interrupted++) {
        block(&gate);
        OK(publish_on_gpu(NULL));
        OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
        if (is_interrupted) OK(cudaipc_subscriber_set_interrupted(subscriber, true));
        else sem_post(&gate);
        CHECK(cudaipc_frame_wait_until_complete(frame) == !is_interrupted);
    }
    sem_post(&gate);
    OK(cudaipc_subscriber_set_interrupted(subscriber, false));
    CHECK(cudaipc_subscriber_next(subscriber, 0, &frame) == CUDAIPC_TIMEOUT);
    CHECK(strstr(notices, "frame 1 may be incomplete"));
    CHECK(received().gpu_waits == 2 && received().incomplete == 1 && !received().cpu_waits);
}

int main(int argc, char **argv) {
    CASE(a_failure_is_an_error_or_with_reconnection_a_warning_and_never_an_end);
    CASE(ignore_eos_carries_on_into_the_next_publisher);
    CASE(crowding_frames_are_counted_copies_only_if_asked_and_remedies_have_c_names);
    CASE(max_rate_spaces_the_frames_and_drops_none);
    CASE(formats_that_alternate_keep_their_memory);
    CASE(a_subscriber_that_is_polled_rarely_connects);
    CASE(the_log_reaches_a_callback_up_to_its_level_until_it_is_replaced);
    CASE(a_selector_is_fair_and_follows_subscribers_that_come_and_go);
    CASE(a_publisher_runs_at_most_sixteen_frames_ahead_of_its_gpu);
    CASE(a_loan_that_fails_to_publish_is_not_lent_again_while_it_is_written);
    CASE(finishing_ends_with_an_error_when_the_context_dies);
    CASE(with_wait_on_gpu_a_frame_comes_before_its_write_and_an_interruption_gives_that_up);
    CASE(falling_back_to_slower_memory_is_a_warning);
    CHECK(!"a known case");
}
