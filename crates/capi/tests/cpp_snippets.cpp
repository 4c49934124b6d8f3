// Runs the C++ snippets of docs/c.md, as c_snippets.c does those in C.

#include "check.hpp"

#include <future>
#include <sstream>

static void *stream;

// Publishes three frames at cam0 once there are that many subscribers.
static std::future<void> run_camera(size_t subscribers) {
    return std::async(std::launch::async, [=] {
        Publisher camera("cam0", lossless());
        camera.wait_for_subscribers(subscribers, patience);
        for (int i = 0; i < 3; i++) send_gray(camera);
        camera.finish(patience);
    });
}

static std::vector<Box> detect(const void *input, void *on) {
    CHECK(input && on == stream);
    return {{160, 160, 480, 320}};
}

static void the_cpp_snippets_detect_and_join() {
    auto camera = run_camera(2);
    auto analytics = std::async(std::launch::async, [] {
#include "cpp-detect.inc"
    });
    std::ostringstream printed;
    std::streambuf *original = std::cout.rdbuf(printed.rdbuf());
#include "cpp-join.inc"
    std::cout.rdbuf(original);
    CHECK(printed.str() == "0: car at 1\n1: car at 1\n2: car at 1\n");
}

static void blur(const cudaipc_plane &from, const cudaipc_plane &to, void *on) {
    CHECK(on == stream);
    *static_cast<char *>(to.data) = static_cast<char *>(from.data)[3];
}

static void the_cpp_snippet_filters() {
    auto camera = run_camera(1);
    Frame frame = Subscriber("cam0").next(patience);
    Publisher publisher(address);
#include "cpp-filter.inc"
    Frame output = Subscriber(address).next(patience);
    CHECK(output.id() == frame.id() && output.download()[0] == 'd');
}

int main(int argc, char **argv) {
    CASE(the_cpp_snippets_detect_and_join);
    CASE(the_cpp_snippet_filters);
    CHECK(!"a known case");
}
