// cudaipc.hpp as a C++ program sees it. programs.rs runs each case as `PROGRAM CASE ADDRESS`.

#include "check.hpp"

#include <filesystem>
#include <future>
#include <set>

static_assert(!std::is_copy_constructible_v<Frame> && std::is_nothrow_move_constructible_v<Frame>);
static_assert(!std::is_copy_constructible_v<Publisher> && std::is_nothrow_move_constructible_v<Publisher>);

static void a_range_gives_each_frame_back_before_the_next_and_stops_at_the_end() {
    Publisher publisher(std::filesystem::path(address), lossless());
    auto sending = std::async(std::launch::async, [&] {
        publisher.wait_for_subscribers(1, patience);
        for (int i = 0; i < 40; i++) send_gray(publisher);
        publisher.finish(patience);
    });
    SubscriberOptions options;
    options.buffer_size = 1;
    std::set<FrameId> ids;
    Frame last;
    for (Frame &frame : Subscriber(address, options)) {
        CHECK(frame->sequence == ids.size());
        ids.insert(frame.id());
        if (frame->sequence == 39) last = std::move(frame);
    }
    sending.get();
    CHECK(ids.size() == 40 && last.id() == *ids.rbegin() && last.id() != *ids.begin());
    CHECK(to_string(FrameId{{0xab, 7}}) == "00000000000000ab-7");
    CHECK(last.download() == std::vector<uint8_t>({'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h'}));
    last.release(nullptr);
    THROWS(Error, last.id(), "frame is empty");
}

static void errors_time_outs_and_interruptions_are_exceptions() {
    Publisher publisher(address);
    CHECK(THROWS(Error, Publisher{address}, "in use").status == CUDAIPC_ERROR_ADDRESS_IN_USE);
    THROWS(Error, publisher.loan(Format::video("JPEG", 4, 2), CUDAIPC_LOCATION_HOST), "not a known pixel format");
    THROWS(Timeout, publisher.wait_for_subscribers(1, -5ms), "");
    Subscriber subscriber(address);
    THROWS(Timeout, subscriber.next(1ms), "");
    auto interrupting = std::async(std::launch::async, [&] { subscriber.set_interrupted(); });
    THROWS(Interrupted, subscriber.next(24h * 365), "");
    interrupting.get();

    Publisher moved = std::move(publisher);
    THROWS(Error, publisher.wait_for_room(), "publisher must not be null");
    moved = Publisher(address + "1");
    CHECK(Publisher(address).stats().sent == 0);
}

static void a_publisher_that_an_exception_destroys_fails_its_stream() {
    SubscriberOptions options;
    options.no_reconnect = true;
    for (bool throws : {false, true}) {
        Subscriber subscriber(address, options);
        try {
            Publisher publisher(address);
            send_gray(publisher);
            CHECK(subscriber.next(patience));
            if (throws) throw std::logic_error("a fault of the program's own");
        } catch (const std::logic_error &) {
            CHECK(THROWS(Error, subscriber.next(patience), "exception").status == CUDAIPC_ERROR_PUBLISHER_FAILED);
            continue;
        }
        CHECK(!subscriber.next(patience));
    }
}

static void every_type_of_value_crosses_and_outlives_its_frame() {
    Publisher publisher(address);
    FrameOptions options;
    options.metas = {{"all",
                      {{"null", Value()}, {"bool", true}, {"zero", 0}, {"uint", UINT64_MAX}, {"size", size_t{3}},
                       {"float", 0.25f}, {"text", "car"}, {"empty", ""}, {"bytes", Value::bytes("\xff\0", 2)},
                       {"list", Value::list({"a", "b"})}, {"map", Value::map({{"deep", -7}})}}},
                     {"bare", {}}};
    Loan loan = publisher.loan(Format::tensor(2, 32, {2, 3}), CUDAIPC_LOCATION_HOST);
    static_cast<float *>(loan->planes[0].data)[5] = 6.5;
    publisher.publish(std::move(loan), options);
    Subscriber subscriber(address);
    Frame frame = subscriber.next(patience);
    CHECK(frame->format->shape[1] == 3 && static_cast<float *>(frame->planes[0].data)[5] == 6.5);
    CHECK(!frame->has_pts && frame.metas("bare").size() == 1 && frame.metas("absent").empty());

    options.metas = frame.metas();
    publisher.send(Format::of(frame), CUDAIPC_LOCATION_HOST, {{frame->planes[0].data}}, options);
    frame = Frame();
    const Meta all = subscriber.next(patience).metas().at(0);
    CHECK(all.name() == "all" && all.items().size() == 11 && all["null"].type() == CUDAIPC_VALUE_NULL);
    CHECK(all["bool"].boolean() && all["zero"].integer() == 0 && all["size"].number() == 3);
    CHECK(all["uint"].type() == CUDAIPC_VALUE_UINT && static_cast<uint64_t>(all["uint"].integer()) == UINT64_MAX);
    CHECK(all["float"].number() == 0.25 && all["text"].text() == "car" && all["empty"].text().empty());
    CHECK(all["bytes"].type() == CUDAIPC_VALUE_BYTES && all["bytes"].text() == std::string("\xff\0", 2));
    CHECK(all["list"].items().at(1).text() == "b" && all["map"]["deep"].integer() == -7 && !all.find("absent"));
    THROWS(Error, all["absent"], "no 'absent'");
    THROWS(Error, all["text"].number(), "'text' is no number");
    THROWS(Error, Value(1.0).integer(), "use number()");
    options.metas = {{"unnamed", {1, 2}}};
    THROWS(Error, send_gray(publisher, options), "name of a meta");
}

static void frames_and_media_are_sent_on_with_their_options() {
    Publisher publisher(address), filter(address + "1");
    Subscriber subscriber(address), behind(address + "1");
    FrameOptions options;
    options.caps = "video/x-h264";
    options.pts_ns = 0;
    options.dts_ns = 5;
    options.duration_ns = 7;
    options.flags = 1 << 9;
    options.metas = {{"note", {}}};
    publisher.send_media("key", 3, options);
    Frame input = subscriber.next(patience);
    filter.send(input);
    Frame output = behind.next(patience);
    CHECK(output.id() == input.id() && output->format->caps == options.caps && output.download().size() == 3);
    CHECK(output->has_pts && output->dts_ns == 5 && output->duration_ns == 7 && output->flags == 1 << 9);

    FrameOptions changed;
    changed.like = &input;
    changed.flags = 0;
    changed.replace_metas = true;
    filter.send_media("other", 5, changed);
    output = behind.next(patience);
    CHECK(output.id() == input.id() && !output->flags && output.metas().empty() && output->dts_ns == 5);

    behind.request_key_frame();
    UNTIL(filter.take_key_frame_request());
    behind.set_address(address);
    CHECK(behind.next(patience)->flags == 1 << 9 && behind.stats().connections == 2);
    THROWS(Error, filter.set_tags({{"title", Value::list({})}}), "tag 'title'");
    input.release_after({});
    THROWS(Error, filter.send_media("", 0, changed), "frame is empty");
}

static void a_selector_names_the_subscriber_of_each_frame_end_and_error() {
    SubscriberOptions options;
    options.connection_timeout_ms = 1;
    Publisher publisher(address);
    std::vector<Subscriber> subscribers;
    Selector selector;
    CHECK(selector.add(subscribers.emplace_back(address)) == 0);
    CHECK(!THROWS(Timeout, selector.next(0ms), "").index);
    CHECK(selector.add(subscribers.emplace_back(address + "1", options)) == 1);
    CHECK(THROWS(Error, selector.next(patience), address + "1").index == 1u);
    subscribers.pop_back();

    send_gray(publisher);
    auto [index, frame] = selector.next(patience);
    CHECK(index == 0 && frame && frame.wait_until_complete());
    publisher.finish(patience);
    CHECK(!selector.next(patience).second);
}

static void a_converter_takes_a_frame_a_vector_or_crops() {
    Publisher publisher(address);
    Subscriber subscriber(address);
    std::vector<Frame> frames(2);
    send_gray(publisher);
    frames[1] = subscriber.next(patience);
    ConverterOptions options;
    options.width = options.height = 1;
    options.format = "gray8";
    Converter converter(options);

    Batch batch = converter.convert(frames);
    CHECK(batch->shape[0] == 1 && batch->rows[0].frame == 1 && batch.to_frame(0, {0, 0, 1, 1}) == Box({0, 0, 4, 2}));
    batch = converter.crop(frames[1], {{0, {0, 0, 1, 1}}, {0, {3, 1, 4, 2}}});
    CHECK(std::string(static_cast<char *>(batch->data), batch->shape[0]) == "ah");
    CHECK(converter.crop(frames, {})->shape[0] == 0 && converter.stats().copied == 0);
    THROWS(Error, batch.to_frame(2, {}), "no row 2");
    THROWS(Error, converter.convert(frames[0]), "frame is empty");
}

static void a_gpu_frame_that_goes_out_of_scope_waits_for_every_stream() {
    void *stream = open_gpu();
    Publisher publisher(address);
    SubscriberOptions options;
    options.buffer_size = 1;
    Subscriber subscriber(address, options);
    auto publish = [&] { publisher.publish(publisher.loan(Format::video("GRAY8", 4, 2), CUDAIPC_LOCATION_GPU)); };
    publish();
    std::promise<void> gate;
    std::future<void> opened = gate.get_future();
    {
        Frame frame = subscriber.next(patience);
        publish();
        cuda("cuCtxSynchronize");
        cuda("cuLaunchHostFunc", stream, +[](std::future<void> *it) { it->wait(); }, &opened);
    }
    THROWS(Timeout, subscriber.next(50ms), "");
    gate.set_value();
    CHECK(subscriber.next(patience)->sequence == 1);
}

// programs.rs runs the detector example beside this.
static void film_a_square_and_check_its_boxes() {
    Publisher camera(address, lossless());
    camera.wait_for_subscribers(1, patience);
    const std::string results = address + ".boxes";
    SubscriberOptions options;
    options.results = results.c_str();
    options.results_timeout_ms = CUDAIPC_FOREVER;
    Subscriber viewer(address, options);
    for (size_t left = 0; left < 400; left += 40) {
        std::vector<uint8_t> pixels(640 * 480);
        for (size_t y = 200; y < 264; y++) std::fill_n(&pixels[y * 640 + left], 32, 255);
        camera.send(Format::video("GRAY8", 640, 480), CUDAIPC_LOCATION_HOST, {{pixels.data()}});
        const Meta box = viewer.next(patience).metas("region-of-interest").at(0);
        CHECK(box["x"].number() == left && box["y"].number() == 200 && box["label"].text() == "bright");
        CHECK(box["width"].number() == 32 && box["height"].number() == 64);
    }
    camera.finish(patience);
}

int main(int argc, char **argv) {
    CASE(a_range_gives_each_frame_back_before_the_next_and_stops_at_the_end);
    CASE(errors_time_outs_and_interruptions_are_exceptions);
    CASE(a_publisher_that_an_exception_destroys_fails_its_stream);
    CASE(every_type_of_value_crosses_and_outlives_its_frame);
    CASE(frames_and_media_are_sent_on_with_their_options);
    CASE(a_selector_names_the_subscriber_of_each_frame_end_and_error);
    CASE(a_converter_takes_a_frame_a_vector_or_crops);
    CASE(a_gpu_frame_that_goes_out_of_scope_waits_for_every_stream);
    CASE(film_a_square_and_check_its_boxes);
    CHECK(!"a known case");
}
