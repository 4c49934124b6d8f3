// The kernel compiled for the CPU, with the little of CUDA that it uses. Threads run one by one.

#include <algorithm>
#include <cmath>
#include <cstring>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::max;
using std::min;

struct Index {
    unsigned x, y, z;
};
static thread_local Index blockIdx, blockDim, threadIdx;

// In launch.c. It ends the process if the access would be a fault on a GPU.
extern "C" char *reach(unsigned long long address, size_t size, bool writes);

template <typename To, typename From> static To bits_of(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

static float __uint_as_float(unsigned bits) { return bits_of<float>(bits); }
static unsigned __float_as_uint(float value) { return bits_of<unsigned>(value); }
static float __saturatef(float value) { return fminf(fmaxf(value, 0), 1); }
static float __fdividef(float above, float below) { return above / below; }

static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long long bytes = low | (unsigned long long)high << 32;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

// Not every compiler has a 16-bit float. Values here are too small to overflow one.
static unsigned float16_bits(float value) {
    int exponent = max(ilogbf(value), -14);
    int magnitude = lrintf(ldexpf(fabsf(value), 10 - exponent)) + ((exponent + 14) << 10);
    return std::signbit(value) << 15 | magnitude;
}

static unsigned float16_pair(float low, float high) { return float16_bits(low) | float16_bits(high) << 16; }

template <typename Word> static unsigned load(unsigned long long at) {
    return *(const Word *)reach(at, sizeof(Word), false);
}

template <typename Word> static void store(unsigned long long at, Word bits) {
    memcpy(reach(at, sizeof bits, true), &bits, sizeof bits);
}

#include "../../kernel/convert.cu"

extern "C" size_t argument_size(bool is_inline) {
    return is_inline ? sizeof(InlineTable) : sizeof(TableInMemory);
}

extern "C" void run_kernel(bool is_inline, Index grid, Index block, void *argument) {
    if (!is_inline) {
        auto &table = *(TableInMemory *)argument;
        table.jobs = (u64)reach(table.jobs, alignof(Job), false);
        table.recipes = (u64)reach(table.recipes, alignof(Recipe), false);
    }
    blockDim = block;
    for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++)
                for (threadIdx.y = 0; threadIdx.y < block.y; threadIdx.y++)
                    for (threadIdx.x = 0; threadIdx.x < block.x; threadIdx.x++)
                        if (is_inline) convert_inline(*(InlineTable *)argument);
                        else convert_from_memory(*(TableInMemory *)argument);
}
