// Frames that are like others, caps, and media that is not raw video.

#include "check.h"

#define SOUND "audio/x-raw, format=S16LE, layout=interleaved, channels=2, rate=48000"
#define H264 "video/x-h264, stream-format=byte-stream, alignment=au"

// A filter publishes through `filter`, and `behind` reads that.
static cudaipc_publisher *filter;
static cudaipc_subscriber *behind;

static void open_filter(void) {
    open_both();
    OK(cudaipc_publisher_new(numbered(1), NULL, &filter));
    OK(cudaipc_subscriber_new(numbered(1), NULL, &behind));
}

static const cudaipc_frame *original(void) {
    cudaipc_format format = {sizeof format, "NV12", .width = 4, .height = 2, .rate_frames = 25};
    cudaipc_frame_options options = {
        sizeof options, .has_pts = true, .pts_ns = 70, .has_dts = true, .dts_ns = 60, .duration_ns = 40,
        .metas = region(1, 0, 2, 1), .meta_count = 1, .flags = 1 << 9,
        .caps = "video/x-raw, width=99, colorimetry=bt709, pixel-aspect-ratio=4/3"};
    cudaipc_plane planes[] = {{.data = "abcdefgh"}, {.data = "uvUV"}};
    OK(cudaipc_publisher_send(publisher, &format, 0, planes, 2, &options));
    return next_from(subscriber);
}

static bool has(const char *field) { return strstr(frame->format->caps, field); }

static void a_loan_that_is_like_a_frame_keeps_all_but_what_it_changes(void) {
    open_filter();
    const cudaipc_frame *input = original();
    CHECK(has("colorimetry=bt709") && has("25/1") && !has("99"));
    cudaipc_format format = {sizeof format, "I420", .width = 8, .height = 4};
    cudaipc_frame_options options = {sizeof options, .like = input};
    OK(cudaipc_publisher_loan(filter, &format, 0, &loan));
    OK(cudaipc_publisher_publish(filter, loan, &options));
    CHECK(SAME_ID(next_from(behind)->id, input->id) && frame->flags == 1 << 9);
    CHECK(has("I420") && has("colorimetry=bt709") && has("pixel-aspect-ratio=4/3") && has("25/1"));
    CHECK(frame->pts_ns == 70 && frame->has_dts && frame->dts_ns == 60 && frame->duration_ns == 40);
    CHECK(frame->meta_count == 1 && side(frame, 0, "x") == 2 && side(frame, 0, "width") == 4);

    format.pixel_format = "RGB";
    OK(cudaipc_publisher_loan(filter, &format, 0, &loan));
    OK(cudaipc_publisher_publish(filter, loan, &options));
    CHECK(next_from(behind) && !has("colorimetry") && has("pixel-aspect-ratio=4/3"));
}

static void options_override_or_add_to_what_a_frame_is_like(void) {
    open_filter();
    const cudaipc_frame *input = original();
    cudaipc_frame_options options = {
        sizeof options, .like = input, .has_pts = true, .has_flags = true, .metas = region(3, 0, 1, 1),
        .meta_count = 1, .caps = "video/x-raw, colorimetry=bt601"};
    OK(cudaipc_publisher_send(filter, input->format, 0, input->planes, 2, &options));
    CHECK(next_from(behind)->pts_ns == 0 && frame->duration_ns == 40 && !frame->flags);
    CHECK(has("bt601") && !has("bt709") && frame->meta_count == 1 && side(frame, 0, "x") == 3);
    CHECK(!frame->has_dts);

    options.metas = &(cudaipc_value){"note", CUDAIPC_VALUE_MAP, .length = 0};
    OK(cudaipc_publisher_send_frame(filter, input, &options));
    CHECK(next_from(behind)->meta_count == 2 && side(frame, 0, "x") == 1 && has("bt601") && !has("bt709"));
    options.replace_metas = true;
    OK(cudaipc_publisher_send_frame(filter, input, &options));
    CHECK(next_from(behind)->meta_count == 1 && !strcmp(frame->metas->name, "note"));
}

static void a_received_picture_or_sound_is_sent_on_whole(void) {
    open_filter();
    const cudaipc_frame *input = original();
    OK(cudaipc_publisher_send_frame(filter, input, NULL));
    CHECK(SAME_ID(next_from(behind)->id, input->id) && !strcmp(frame->format->caps, input->format->caps));
    char packed[12];
    OK(cudaipc_frame_download(frame, packed, sizeof packed));
    CHECK(!memcmp(packed, "abcdefghuvUV", 12) && frame->pts_ns == 70 && side(frame, 0, "x") == 1);

    const int16_t samples[] = {1, -1, 2, -2, 3, -3};
    cudaipc_frame_options options = {sizeof options, .caps = SOUND};
    for (size_t count = 3; count != SIZE_MAX; count--) {
        OK(cudaipc_publisher_send_media(publisher, samples, 4 * count, &options));
        input = next_from(subscriber);
        OK(cudaipc_publisher_send_frame(filter, input, NULL));
        const cudaipc_format *got = next_from(behind)->format;
        CHECK(SAME_ID(frame->id, input->id) && !got->pixel_format && !strcmp(got->caps, SOUND));
        CHECK(got->type_code == 0 && got->type_bits == 16 && got->dimensions == 2);
        CHECK(got->shape[0] == count && got->shape[1] == 2 && frame->planes[0].row_bytes == 4 * count);
        CHECK(!memcmp(frame->planes[0].data, samples, 4 * count));
    }
    options = (cudaipc_frame_options){sizeof options, .like = input};
    OK(cudaipc_publisher_send_media(filter, samples, 4, &options));
    CHECK(next_from(behind) && has(SOUND) && published().copied == 5);
}

static void send_h264(const char *text, uint32_t flags) {
    cudaipc_frame_options options = {sizeof options, .caps = H264, .flags = flags};
    OK(cudaipc_publisher_send_media(publisher, text, strlen(text) + 1, &options));
}

static void a_late_joiner_starts_at_a_key_frame_and_can_ask_for_another(void) {
    open_both();
    const char *buffers[] = {"old key", "old delta", "key", "delta"};
    for (int i = 0; i < 4; i++) send_h264(buffers[i], i % 2 ? CUDAIPC_FLAG_DELTA_UNIT : 0);
    CHECK(!strcmp(next_from(subscriber)->planes[0].data, "key") && !frame->flags && has(H264));
    CHECK(frame->format->type_bits == 8 && frame->format->dimensions == 1 && frame->format->shape[0] == 4);
    CHECK(!strcmp(next_from(subscriber)->planes[0].data, "delta") && frame->flags == CUDAIPC_FLAG_DELTA_UNIT);

    CHECK(!cudaipc_publisher_take_key_frame_request(publisher));
    OK(cudaipc_subscriber_request_key_frame(subscriber));
    UNTIL(cudaipc_publisher_take_key_frame_request(publisher));
    CHECK(!cudaipc_publisher_take_key_frame_request(publisher));
}

static void bad_caps_and_tags_are_named_and_publish_nothing(void) {
    open_both();
    INVALID(cudaipc_publisher_send_media(publisher, "a", 1, NULL), "needs caps");
    cudaipc_frame_options options = {sizeof options, .caps = SOUND};
    INVALID(cudaipc_publisher_send_media(publisher, NULL, 1, &options), "data must not be null");
    OK(cudaipc_publisher_loan(publisher, &gray, 0, &loan));
    INVALID(cudaipc_publisher_publish(publisher, loan, &options), "begin with video/x-raw");
    options.caps = "video/x-raw";
    INVALID(cudaipc_publisher_send_media(publisher, "a", 1, &options), "pixel format and a size");
    options.caps = "h264";
    INVALID(cudaipc_publisher_send_media(publisher, "a", 1, &options), "media type");
    INVALID(cudaipc_publisher_send_frame(publisher, NULL, NULL), "frame must not be null");
    INVALID(cudaipc_publisher_set_tags(publisher, &(cudaipc_value){.name = "title"}, 1), "tag 'title'");
    INVALID(cudaipc_publisher_set_tags(publisher, &(cudaipc_value){0}, 1), "a tag");
    CHECK(!cudaipc_publisher_take_key_frame_request(NULL) && !published().sent && !published().copied);
}

static void a_subscriber_switches_to_another_address_unless_it_is_in_a_selector(void) {
    open_filter();
    const cudaipc_frame *first = original();
    publisher = filter;
    OK(send_gray(NULL));
    FAILS(cudaipc_subscriber_set_address(subscriber, ""), CUDAIPC_ERROR_ADDRESS, "empty");
    OK(cudaipc_subscriber_set_address(subscriber, numbered(1)));
    CHECK(next_from(subscriber) && has("GRAY8") && received().connections == 2);
    CHECK(!memcmp(first->planes[0].data, "abcd", 4));

    cudaipc_selector *selector;
    OK(cudaipc_selector_new(&selector));
    OK(cudaipc_selector_add(selector, subscriber, NULL));
    INVALID(cudaipc_subscriber_set_address(subscriber, address), "in a selector");
}

static void a_pixel_format_may_have_any_letter_case(void) {
    OK(cudaipc_publisher_new(address, NULL, &publisher));
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .pixel_format = "bgrX "});
    cudaipc_format format = {sizeof format, " gray8", .width = 4, .height = 2};
    OK(cudaipc_publisher_send(publisher, &format, 0, &(cudaipc_plane){.data = "abcdefgh"}, 1, NULL));
    CHECK(!strcmp(next_from(subscriber)->format->pixel_format, "BGRx"));
    OK(cudaipc_subscriber_new(address, NULL, &subscriber));
    CHECK(next_from(subscriber) && has("format=(string)GRAY8,"));
}

// Version 0.1 did not read a format's caps, so its programs may have left anything there.
static void the_caps_in_a_publishers_format_are_never_read(void) {
    open_both();
    cudaipc_format format = gray;
    format.caps = (const char *)1;
    OK(cudaipc_publisher_send(publisher, &format, 0, &(cudaipc_plane){.data = "abcdefgh"}, 1, NULL));
    CHECK(next_from(subscriber)->format->size == offsetof(cudaipc_format, shape) + sizeof(void *));
}

static void a_gpu_frame_is_sent_on_behind_the_callers_stream(void) {
    open_gpu_publisher();
    OK(cudaipc_subscriber_new(address, NULL, &subscriber));
    OK(cudaipc_publisher_new(numbered(1), NULL, &filter));
    OK(cudaipc_subscriber_new(numbered(1), NULL, &behind));
    cudaipc_frame_options options = {sizeof options, .stream = stream};
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
    CUDA(cuMemcpyAsync, loan->planes[0].data, "abcd", (size_t)4, stream);
    OK(cudaipc_publisher_publish(publisher, loan, &options));
    const cudaipc_frame *input = next_from(subscriber);
    OK(cudaipc_publisher_send_frame(filter, input, &options));
    next_from(behind);

    static sem_t gate;
    block(&gate);
    OK(cudaipc_publisher_send_frame(filter, input, &options));
    CHECK(cudaipc_subscriber_next(behind, 10, &frame) == CUDAIPC_TIMEOUT);
    sem_post(&gate);
    CHECK(SAME_ID(next_from(behind)->id, input->id) && frame->location == CUDAIPC_LOCATION_GPU);
    char packed[8];
    OK(cudaipc_frame_download(frame, packed, sizeof packed));
    CHECK(!memcmp(packed, "abcd", 4));
}

static void gpu_memory_that_is_given_back_after_the_context_waits_for_any_stream(void) {
    open_gpu_publisher();
    join(&(cudaipc_subscriber_options){sizeof(cudaipc_subscriber_options), .buffer_size = 1});
    OK(publish_on_gpu(NULL));
    next_from(subscriber);
    OK(publish_on_gpu(NULL));
    CUDA(cuStreamSynchronize, stream);
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
    void *written = loan->planes[0].data;

    static sem_t gate;
    block(&gate);
    cudaipc_frame_release_after_context(frame);
    CHECK(cudaipc_subscriber_next(subscriber, 50, &frame) == CUDAIPC_TIMEOUT);
    cudaipc_loan_discard_after_context(loan);
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
    CHECK(loan->planes[0].data != written);
    sem_post(&gate);
    CHECK(next_from(subscriber)->sequence == 1);
    cudaipc_frame_release_after_context(NULL);
    cudaipc_loan_discard_after_context(NULL);
}

// programs.rs reads the filter's stream, and then closes this program's input.
static void serve_tags_through_a_filter(void) {
    open_filter();
    cudaipc_value tags[] = {{"title", CUDAIPC_VALUE_TEXT, .data = "Gate"}, {"bitrate", CUDAIPC_VALUE_INT, .integer = 800}};
    OK(cudaipc_publisher_set_tags(publisher, tags, 2));
    OK(cudaipc_publisher_send_frame(filter, original(), NULL));
    CHECK(getchar() == EOF);
}

int main(int argc, char **argv) {
    CASE(a_loan_that_is_like_a_frame_keeps_all_but_what_it_changes);
    CASE(options_override_or_add_to_what_a_frame_is_like);
    CASE(a_received_picture_or_sound_is_sent_on_whole);
    CASE(a_late_joiner_starts_at_a_key_frame_and_can_ask_for_another);
    CASE(bad_caps_and_tags_are_named_and_publish_nothing);
    CASE(a_subscriber_switches_to_another_address_unless_it_is_in_a_selector);
    CASE(a_pixel_format_may_have_any_letter_case);
    CASE(the_caps_in_a_publishers_format_are_never_read);
    CASE(a_gpu_frame_is_sent_on_behind_the_callers_stream);
    CASE(gpu_memory_that_is_given_back_after_the_context_waits_for_any_stream);
    CASE(serve_tags_through_a_filter);
    CHECK(!"a known case");
}
