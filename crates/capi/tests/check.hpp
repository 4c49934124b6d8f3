// What the C++ test programs share.
#pragma once

#include <cudaipc.hpp>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

using namespace cudaipc;
using namespace std::chrono_literals;

#define CHECK(...) ((__VA_ARGS__) ? void() : give_up(__LINE__, #__VA_ARGS__))
#define THROWS(type, call, words) thrown<type>([&] { call; }, words, __LINE__)
#define UNTIL(condition) for (auto waited = 0ms; !(condition); usleep(1000)) CHECK(++waited < patience)
#define CASE(name) if (argc == 3 && argv[1] == std::string(#name)) return address = argv[2], name(), 0

constexpr auto patience = 30s;
inline std::string address;

[[noreturn]] inline void give_up(int line, const std::string &reason) {
    std::cerr << "line " << line << ": " << reason << '\n';
    std::exit(1);
}

template <typename Exception, typename Call> Exception thrown(Call call, const std::string &words, int line) {
    try {
        call();
    } catch (const Exception &error) {
        if (std::string(error.what()).find(words) == std::string::npos) give_up(line, error.what());
        return error;
    }
    give_up(line, "nothing was thrown");
}

inline PublisherOptions lossless() {
    PublisherOptions options;
    options.delivery = CUDAIPC_DELIVERY_LOSSLESS;
    return options;
}

inline void send_gray(Publisher &publisher, const FrameOptions &options = {}) {
    publisher.send(Format::video("GRAY8", 4, 2), CUDAIPC_LOCATION_HOST, {{"abcd..efgh", 6}}, options);
}

// Calls the pretend driver by name.
template <typename... Arguments> void cuda(const char *name, Arguments... arguments) {
    CHECK(!reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...));
}

// Gives a non-blocking stream of the primary context.
inline void *open_gpu() {
    void *context, *stream;
    cuda("cuInit", 0);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxPushCurrent_v2", context);
    cuda("cuStreamCreate", &stream, 1);
    return stream;
}
