// Frame ids, and results on their way back to their frames.

#include "check.h"

// The analytics read the camera through `detector`, and answer through `answers`.
static cudaipc_subscriber *detector;
static cudaipc_publisher *answers;

static void open_analytics(uint32_t width, uint32_t height) {
    cudaipc_publisher_options lossless = {sizeof lossless, .delivery = CUDAIPC_DELIVERY_LOSSLESS};
    OK(cudaipc_publisher_new(address, &lossless, &publisher));
    OK(cudaipc_publisher_new(numbered(1), &lossless, &answers));
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .width = width, .height = height});
    detector = subscriber;
}

static void join_results(int32_t timeout_ms, bool hold) {
    cudaipc_subscriber_options options = {
        sizeof options, .results = numbered(1), .results_timeout_ms = timeout_ms, .results_hold = hold};
    join(&options);
    UNTIL(cudaipc_subscriber_next(subscriber, 0, &frame) == CUDAIPC_TIMEOUT &&
          cudaipc_publisher_wait_for_subscribers(answers, 1, 0) == CUDAIPC_OK);
}

// Publishes a frame, and gives it as the analytics see it.
static const cudaipc_frame *seen(void) {
    OK(send_gray(NULL));
    return next_from(detector);
}

static void answer(cudaipc_publisher *through, const cudaipc_frame *input, int x) {
    OK(cudaipc_publisher_send_results(through, input, region(x, 0, 1, 1), 1));
    cudaipc_frame_release(input, NULL);
}

static void ids_differ_between_frames_and_runs_and_outlast_a_conversion(void) {
    open_analytics(2, 1);
    join(NULL);
    cudaipc_frame_id ids[3];
    for (int i = 0; i < 3; i++) {
        if (i == 2) {
            cudaipc_publisher_free(publisher);
            OK(cudaipc_publisher_new(address, NULL, &publisher));
        }
        const cudaipc_frame *small = seen(), *whole = next_from(subscriber);
        CHECK(small->is_copy && SAME_ID(small->id, whole->id));
        ids[i] = whole->id;
    }
    CHECK(ids[0].stream == ids[1].stream && ids[0].number < ids[1].number);
    CHECK(ids[2].stream != ids[0].stream);
}

static void results_land_on_their_frames_in_those_frames_pixels(void) {
    open_analytics(2, 1);
    join_results(CUDAIPC_FOREVER, false);
    const cudaipc_frame *inputs[] = {seen(), seen(), seen(), seen()};
    CHECK(cudaipc_subscriber_next(subscriber, 10, &frame) == CUDAIPC_TIMEOUT);
    answer(answers, inputs[0], 0);
    answer(answers, inputs[2], 1);
    OK(cudaipc_publisher_send_results(answers, inputs[3], NULL, 0));

    CHECK(next_from(subscriber)->meta_count == 1 && side(frame, 0, "x") == 0);
    CHECK(side(frame, 0, "width") == 2 && side(frame, 0, "height") == 2 && !frame->is_copy);
    CHECK(next_from(subscriber)->sequence == 1 && !frame->meta_count);
    CHECK(next_from(subscriber)->sequence == 2 && side(frame, 0, "x") == 2);
    CHECK(next_from(subscriber)->sequence == 3 && !frame->meta_count);
    cudaipc_subscriber_stats stats = received();
    CHECK(stats.results_joined == 3 && stats.results_missing == 1 && !stats.copied);
    CHECK(!stats.results_late && !stats.results_unmatched);
}

static void a_frame_that_was_skipped_holds_the_last_result_if_asked(void) {
    open_analytics(0, 0);
    join_results(CUDAIPC_FOREVER, true);
    const cudaipc_frame *inputs[] = {seen(), seen(), seen()};
    answer(answers, inputs[0], 1);
    answer(answers, inputs[2], 3);
    for (int i = 0; i < 3; i++) CHECK(side(next_from(subscriber), 0, "x") == (i < 2 ? 1 : 3));
    CHECK(received().results_joined == 2 && received().results_missing == 1);
}

static void slow_or_dead_analytics_do_not_stop_the_frames_and_late_results_are_counted(void) {
    open_analytics(0, 0);
    join_results(0, false);
    const cudaipc_frame *input = seen();
    CHECK(!next_from(subscriber)->meta_count && received().results_missing == 1);
    answer(answers, input, 1);
    UNTIL(cudaipc_subscriber_next(subscriber, 0, &frame) == CUDAIPC_TIMEOUT && received().results_late);

    cudaipc_publisher_free(answers);
    seen();
    CHECK(next_from(subscriber)->sequence == 1 && !frame->meta_count);
    CHECK(received().results_late == 1 && !received().results_joined);
}

static void results_of_two_streams_are_joined_through_a_selector(void) {
    open_analytics(0, 0);
    const cudaipc_frame *unseen = seen();
    OK(send_gray(NULL));
    cudaipc_publisher *more;
    cudaipc_publisher_options lossless = {sizeof lossless, .delivery = CUDAIPC_DELIVERY_LOSSLESS};
    OK(cudaipc_publisher_new(numbered(2), &lossless, &more));
    char both[400];
    snprintf(both, sizeof both, "%s1 , %s2", address, address);
    cudaipc_subscriber_options options = {sizeof options, .results = both, .results_timeout_ms = CUDAIPC_FOREVER};
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    cudaipc_selector *selector;
    OK(cudaipc_selector_new(&selector));
    OK(cudaipc_selector_add(selector, subscriber, NULL));
    size_t index;
    UNTIL(cudaipc_selector_next(selector, 0, &index, &frame) == CUDAIPC_TIMEOUT &&
          published().subscribers == 2 && !cudaipc_publisher_wait_for_subscribers(answers, 1, 0));

    const cudaipc_frame *input = next_from(detector);
    answer(answers, unseen, 1);
    OK(cudaipc_publisher_send_results(answers, input, region(2, 0, 1, 1), 1));
    CHECK(cudaipc_selector_next(selector, 10, &index, &frame) == CUDAIPC_TIMEOUT);
    answer(more, input, 3);
    OK(cudaipc_selector_next(selector, PATIENCE, &index, &frame));
    CHECK(frame->meta_count == 2 && side(frame, 0, "x") == 2 && side(frame, 1, "x") == 3);
    CHECK(received().results_joined == 2 && received().results_unmatched == 1);
}

static void remember_warning(const char *message, bool is_warning, void *last) {
    if (is_warning) snprintf(last, 400, "%s", message);
}

static void bad_results_and_addresses_are_named(void) {
    open_analytics(0, 0);
    const cudaipc_frame *input = seen();
    INVALID(cudaipc_publisher_send_results(answers, NULL, NULL, 0), "frame must not be null");
    INVALID(cudaipc_publisher_send_results(answers, input, NULL, 1), "metas must not be null");
    INVALID(cudaipc_publisher_send_results(answers, input, &(cudaipc_value){.name = "flat"}, 1), "MAP");

    char many[200] = "", warning[400] = "";
    for (int i = 0; i < 65; i++) strcat(many, "a,");
    cudaipc_subscriber_options options = {
        sizeof options, .results = many, .on_notice = remember_warning, .user_data = warning};
    INVALID(cudaipc_subscriber_new(address, &options, &subscriber), "at most 64 addresses");
    options.results = address;
    OK(cudaipc_subscriber_new(address, &options, &subscriber));
    UNTIL(cudaipc_subscriber_next(subscriber, 0, &frame) >= 0 && strstr(warning, "no results; check the address"));
}

int main(int argc, char **argv) {
    CASE(ids_differ_between_frames_and_runs_and_outlast_a_conversion);
    CASE(results_land_on_their_frames_in_those_frames_pixels);
    CASE(a_frame_that_was_skipped_holds_the_last_result_if_asked);
    CASE(slow_or_dead_analytics_do_not_stop_the_frames_and_late_results_are_counted);
    CASE(results_of_two_streams_are_joined_through_a_selector);
    CASE(bad_results_and_addresses_are_named);
    CHECK(!"a known case");
}
