// The API as a C program sees it.

#include "check.h"

static void a_tensor_and_every_type_of_value_cross_and_outlive_both_ends(void) {
    open_both();
    const size_t shape[] = {2, 3};
    const float numbers[] = {1, 2, 3, 4, 5, 6.5};
    cudaipc_format format = {
        .size = sizeof format, .type_code = 2, .type_bits = 32, .dimensions = 2, .shape = shape};
    OK(cudaipc_publisher_loan(publisher, &format, CUDAIPC_LOCATION_HOST, &loan));
    CHECK(loan->plane_count == 1 && loan->planes[0].row_bytes == sizeof numbers);
    memcpy(loan->planes[0].data, numbers, sizeof numbers);

    const cudaipc_value list[] = {{.type = CUDAIPC_VALUE_NULL},
                                  {.type = CUDAIPC_VALUE_BOOL, .integer = 1}};
    const cudaipc_value fields[] = {
        {.name = "int", .type = CUDAIPC_VALUE_INT, .integer = -7, .type_name = "gint64"},
        {.name = "uint", .type = CUDAIPC_VALUE_UINT, .integer = (int64_t)UINT64_MAX},
        {.name = "float", .type = CUDAIPC_VALUE_FLOAT, .number = 0.25},
        {.name = "text", .type = CUDAIPC_VALUE_TEXT, .data = "caf\xc3\xa9"},
        {.name = "bytes", .type = CUDAIPC_VALUE_BYTES, .data = "\xff\0\1", .length = 3},
        {.name = "list", .type = CUDAIPC_VALUE_LIST, .items = list, .length = 2},
    };
    cudaipc_value meta = {.name = "all", .type = CUDAIPC_VALUE_MAP, .items = fields, .length = 6};
    cudaipc_frame_options options = {
        .size = sizeof options, .has_pts = true, .duration_ns = 9, .metas = &meta, .meta_count = 1};
    OK(cudaipc_publisher_publish(publisher, loan, &options));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    cudaipc_subscriber_free(subscriber);
    cudaipc_publisher_free(publisher);

    const cudaipc_format *got = frame->format;
    CHECK(!got->pixel_format && got->type_code == 2 && got->type_bits == 32);
    CHECK(got->dimensions == 2 && !memcmp(got->shape, shape, sizeof shape));
    CHECK(frame->location == CUDAIPC_LOCATION_HOST && frame->device == -1 && !frame->context);
    CHECK(!memcmp(frame->planes[0].data, numbers, sizeof numbers));
    CHECK(frame->has_pts && frame->pts_ns == 0 && frame->duration_ns == 9);
    CHECK(frame->meta_count == 1 && !strcmp(frame->metas->name, "all"));
    CHECK(frame->metas->length == 6);
    const cudaipc_value *values = frame->metas->items;
    for (int i = 0; i < 6; i++) {
        CHECK(cudaipc_value_find(frame->metas, fields[i].name) == &values[i]);
        CHECK(values[i].type == fields[i].type && values[i].integer == fields[i].integer);
    }
    CHECK(values[0].number == -7 && !strcmp(values[0].type_name, "gint64"));
    CHECK(values[2].number == 0.25);
    CHECK(values[3].length == 5 && !strcmp(values[3].data, fields[3].data));
    CHECK(values[4].length == 3 && !memcmp(values[4].data, fields[4].data, 3));
    CHECK(values[5].length == 2 && values[5].items[1].integer == 1);
    CHECK(!cudaipc_value_find(cudaipc_value_find(frame->metas, "absent"), "x"));
    cudaipc_frame_release(frame, NULL);
}

static void padded_planes_are_sent_with_one_counted_copy(void) {
    open_both();
    cudaipc_format format = {
        .size = sizeof format, .pixel_format = "NV12", .width = 4, .height = 2, .rate_frames = 25};
    cudaipc_plane planes[] = {{.data = "abcd..efgh..", .pitch = 6}, {.data = "uvUV"}};
    OK(cudaipc_publisher_send(publisher, &format, CUDAIPC_LOCATION_HOST, planes, 2, NULL));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    CHECK(frame->plane_count == 2 && !frame->has_pts && strstr(frame->format->caps, "25/1"));
    char packed[12];
    INVALID(cudaipc_frame_download(frame, packed, 11), "needs 12 bytes");
    OK(cudaipc_frame_download(frame, packed, 12));
    CHECK(!memcmp(packed, "abcdefghuvUV", 12));

    cudaipc_publisher_stats stats = {.size = sizeof stats};
    OK(cudaipc_publisher_get_stats(publisher, &stats));
    CHECK(stats.sent == 1 && stats.copied == 1 && stats.subscribers == 1);
}

static void bad_arguments_give_a_status_and_a_reason(void) {
    open_both();
    cudaipc_publisher *second = publisher;
    FAILS(cudaipc_publisher_new(address, NULL, &second), CUDAIPC_ERROR_ADDRESS_IN_USE, "in use");
    CHECK(!second);
    FAILS(cudaipc_publisher_new("", NULL, &second), CUDAIPC_ERROR_ADDRESS, "empty");
    INVALID(cudaipc_publisher_new("\xff", NULL, &second), "not UTF-8");
    cudaipc_publisher_options options = {.size = sizeof options, .ipc_mode = 99};
    INVALID(cudaipc_publisher_new(address, &options, &second), "CUDAIPC_IPC_MODE");
    INVALID(cudaipc_subscriber_next(NULL, 0, &frame), "subscriber must not be null");
    INVALID(cudaipc_subscriber_next(subscriber, 0, NULL), "frame must not be null");
    INVALID(cudaipc_publisher_publish(publisher, NULL, NULL), "loan must not be null");
    INVALID(cudaipc_publisher_loan(publisher, NULL, 0, &loan), "format must not be null");
    INVALID(cudaipc_publisher_loan(publisher, &gray, 7, &loan), "CUDAIPC_LOCATION");

    cudaipc_format format = {.size = sizeof format};
    INVALID(cudaipc_publisher_loan(publisher, &format, 0, &loan), "either pixel_format");
    format.pixel_format = "JPEG";
    INVALID(cudaipc_publisher_loan(publisher, &format, 0, &loan), "not a known pixel format");
    cudaipc_plane planes[2] = {{.data = "abcdefgh", .pitch = 3}};
    INVALID(cudaipc_publisher_send(publisher, &gray, 0, planes, 1, NULL), "pitch of 3");
    INVALID(cudaipc_publisher_send(publisher, &gray, 0, planes, 2, NULL), "not 2");
    INVALID(cudaipc_publisher_send(publisher, &gray, 0, planes + 1, 1, NULL), "data must not");

    cudaipc_value meta = {.name = "loop", .type = CUDAIPC_VALUE_MAP, .items = &meta, .length = 1};
    INVALID(send_gray(&meta), "nested");
    INVALID(send_gray(&(cudaipc_value){.type = CUDAIPC_VALUE_MAP}), "name of a meta");
    INVALID(send_gray(&(cudaipc_value){.name = "flat"}), "must be a CUDAIPC_VALUE_MAP");

    cudaipc_subscriber_options wishes = {.size = sizeof wishes, .pixel_format = "RGB"};
    OK(cudaipc_subscriber_new(address, &wishes, &subscriber));
    format = (cudaipc_format){.size = sizeof format, .type_bits = 8, .dimensions = 1, .shape = (size_t[]){8}};
    OK(cudaipc_publisher_send(publisher, &format, 0, &(cudaipc_plane){.data = "abcdefgh"}, 1, NULL));
    FAILS(cudaipc_subscriber_next(subscriber, PATIENCE, &frame), CUDAIPC_ERROR_NOT_NEGOTIATED, "RGB");

    cudaipc_frame_release(NULL, NULL);
    cudaipc_loan_discard(NULL);
    cudaipc_publisher_free(NULL);
    cudaipc_subscriber_free(NULL);
}

static void structs_of_older_and_newer_versions_work(void) {
    cudaipc_subscriber_options older;
    memset(&older, 0xff, sizeof older);
    INVALID(cudaipc_subscriber_new(address, &older, &subscriber), "set size to sizeof");
    older.size = offsetof(cudaipc_subscriber_options, delivery);
    OK(cudaipc_subscriber_new(address, &older, &subscriber));

    struct {
        cudaipc_publisher_options known;
        uint64_t added;
    } newer = {{.size = sizeof newer}, 1};
    INVALID(cudaipc_publisher_new(address, &newer.known, &publisher), "upgrade the library");
    newer.added = 0;
    OK(cudaipc_publisher_new(address, &newer.known, &publisher));
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));

    cudaipc_subscriber_stats shorter = {offsetof(cudaipc_subscriber_stats, dropped), .dropped = 42};
    OK(cudaipc_subscriber_get_stats(subscriber, &shorter));
    CHECK(shorter.received == 1 && shorter.dropped == 42);
    struct {
        cudaipc_subscriber_stats known;
        uint64_t added;
    } longer = {{.size = sizeof longer}, 42};
    OK(cudaipc_subscriber_get_stats(subscriber, &longer.known));
    CHECK(longer.known.size == sizeof longer && longer.known.connections == 1 && !longer.added);
}

static void *interrupt(void *target) {
    OK(cudaipc_subscriber_set_interrupted(target, true));
    return NULL;
}

static void remember(const char *message, bool is_warning, void *last) {
    snprintf(last, 200, "%d %s", is_warning, message);
}

static void waits_end_by_time_out_or_interruption_or_any_of_several_streams(void) {
    open_both();
    char notice[200] = "";
    cudaipc_subscriber_options options = {
        .size = sizeof options, .on_notice = remember, .user_data = notice};
    cudaipc_subscriber *both[2] = {NULL, subscriber};
    OK(cudaipc_subscriber_new(numbered(2), &options, &both[0]));
    CHECK(cudaipc_subscriber_next(both[0], 10, &frame) == CUDAIPC_TIMEOUT && !frame);
    CHECK(strstr(notice, "0 waiting for a publisher"));
    CHECK(cudaipc_publisher_wait_for_subscribers(publisher, 1, 0) == CUDAIPC_TIMEOUT);
    OK(cudaipc_publisher_set_interrupted(publisher, true));
    CHECK(cudaipc_publisher_wait_for_subscribers(publisher, 1, -1) == CUDAIPC_INTERRUPTED);
    OK(cudaipc_publisher_set_interrupted(publisher, false));

    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, interrupt, both[0]));
    CHECK(cudaipc_subscriber_next(both[0], CUDAIPC_FOREVER, &frame) == CUDAIPC_INTERRUPTED);
    CHECK(!pthread_join(thread, NULL));
    OK(cudaipc_subscriber_set_interrupted(both[0], false));

    size_t index;
    OK(send_gray(NULL));
    OK(cudaipc_subscriber_next_of(both, 2, PATIENCE, &index, &frame));
    CHECK(index == 1);
    OK(cudaipc_publisher_finish(publisher, PATIENCE));
    CHECK(cudaipc_subscriber_next_of(both, 2, PATIENCE, &index, &frame) == CUDAIPC_END);
    CHECK(index == 1 && !frame);
    both[0] = subscriber;
    INVALID(cudaipc_subscriber_next_of(both, 2, 0, &index, &frame), "list it once");
}

static void a_loan_on_the_device_is_written_on_a_stream_and_sent_on(void) {
    open_gpu();
    open_both();
    OK(cudaipc_publisher_loan(publisher, &gray, CUDAIPC_LOCATION_GPU, &loan));
    CHECK(loan->ipc_mode == CUDAIPC_IPC_MODE_MMAP && !loan->planes[0].host_data);
    char *rows = loan->planes[0].data;
    CUDA(cuMemcpyAsync, rows, "abcd", (size_t)4, stream);
    CUDA(cuMemcpyAsync, rows + loan->planes[0].pitch, "efgh", (size_t)4, stream);
    cudaipc_frame_options options = {.size = sizeof options, .stream = stream};
    OK(cudaipc_publisher_publish(publisher, loan, &options));
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    CHECK(frame->location == CUDAIPC_LOCATION_GPU && frame->context == context);

    OK(cudaipc_publisher_send(publisher, frame->format, frame->location, frame->planes, 1, &options));
    cudaipc_frame_release(frame, stream);
    OK(cudaipc_subscriber_next(subscriber, PATIENCE, &frame));
    char packed[8];
    OK(cudaipc_frame_download(frame, packed, sizeof packed));
    CHECK(frame->sequence == 1 && !memcmp(packed, "abcdefgh", 8));
    cudaipc_frame_release_after(frame, NULL, 0);
}

int main(int argc, char **argv) {
    CASE(a_tensor_and_every_type_of_value_cross_and_outlive_both_ends);
    CASE(padded_planes_are_sent_with_one_counted_copy);
    CASE(bad_arguments_give_a_status_and_a_reason);
    CASE(structs_of_older_and_newer_versions_work);
    CASE(waits_end_by_time_out_or_interruption_or_any_of_several_streams);
    CASE(a_loan_on_the_device_is_written_on_a_stream_and_sent_on);
    CHECK(!"a known case");
}
