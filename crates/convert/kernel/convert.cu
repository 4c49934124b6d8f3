// Scales, converts and normalises a batch of pictures in one launch. `make ptx` compiles it.
//
// The structs are those of ../src/table.rs, which says what each field means. The host has checked
// every address, so the kernel stays in bounds by clamping positions to an Axis.
//
// A thread writes four neighbouring pixels, for several lines. Its horizontal weights serve all of
// those lines, and each store is 4, 8 or 16 bytes wide, so a warp fills whole cache lines.
//
// ../tests/host_kernel compiles this file for the CPU, so it uses little of CUDA.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum Method : u32 { FILTER, BILINEAR, BILINEAR_NV12 };
enum Dtype : u32 { UINT8, FLOAT16, BFLOAT16, FLOAT32 };
enum Packing : u32 { SCATTERED, PLANAR, INTERLEAVED };

struct Axis {
    float scale, offset, radius;
    int first, last;
};

struct Sampling {
    u32 pitch, step, shift, mask;
};

struct Recipe {
    Sampling components[3];
    Axis across[2], down[2];
    int left, top, right, bottom;
    float matrix[4][4];
};

struct Job {
    u64 starts[3];
    u32 recipe;
    Method method;
};

struct Channel {
    u64 start;
    u32 pitch, step;
    float gain, bias, pad;
};

struct Target {
    Channel channels[4];
    u64 row_stride;
    int width, height;
    u32 channel_count;
    Dtype dtype;
    Packing packing;
    int lines_per_thread;
};

struct InlineTable {
    Target target;
    Job jobs[64];
    Recipe recipes[8];
};

struct TableInMemory {
    Target target;
    u64 jobs, recipes;
};

static_assert(sizeof(InlineTable) == 3872 && sizeof(TableInMemory) == 176, "as in table.rs");

struct Quad {
    u32 words[4];
};

const int COLUMNS = 4;

#define FUNCTION static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

#ifdef __CUDA_ARCH__
// CUDA's own conversion is in a header that NVRTC does not have.
FUNCTION u32 float16_pair(float low, float high) {
    u32 bits;
    asm("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(bits) : "f"(low), "f"(high));
    return bits;
}

template <typename Word> FUNCTION u32 load(u64 at) { return __ldg((const Word *)at); }

// These say that the address is in global memory, which a plain pointer would not.
FUNCTION void store(u64 at, u8 bits) { asm volatile("st.global.u8 [%0], %1;" ::"l"(at), "r"((u32)bits)); }
FUNCTION void store(u64 at, u16 bits) { asm volatile("st.global.u16 [%0], %1;" ::"l"(at), "h"(bits)); }
FUNCTION void store(u64 at, u32 bits) { asm volatile("st.global.u32 [%0], %1;" ::"l"(at), "r"(bits)); }
FUNCTION void store(u64 at, u64 bits) { asm volatile("st.global.u64 [%0], %1;" ::"l"(at), "l"(bits)); }
FUNCTION void store(u64 at, Quad bits) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(bits.words[0]),
                 "r"(bits.words[1]), "r"(bits.words[2]), "r"(bits.words[3]));
}
#endif

FUNCTION float position(const Axis &axis, int index) {
    return fminf(fmaxf(fmaf(index, axis.scale, axis.offset), axis.first), axis.last);
}

// Any component, through a triangle filter of any radius.
FUNCTION float filter(u64 start, const Sampling &sampling, const Axis &across, const Axis &down,
                      int x, int y) {
    float centre_x = position(across, x), centre_y = position(down, y);
    int left = max(across.first, (int)floorf(centre_x - across.radius) + 1);
    int right = min(across.last, (int)ceilf(centre_x + across.radius) - 1);
    int top = max(down.first, (int)floorf(centre_y - down.radius) + 1);
    int bottom = min(down.last, (int)ceilf(centre_y + down.radius) - 1);

    float sum = 0, weights = 0;
    NO_UNROLL for (int line = top; line <= bottom; line++) {
        u64 at = start + (u64)line * sampling.pitch + left * sampling.step;
        float line_sum = 0, line_weights = 0;
        NO_UNROLL for (int column = left; column <= right; column++) {
            // Byte by byte, since a peer chooses the alignment.
            u32 word = load<u8>(at);
            if (sampling.mask > 0xff) word |= load<u8>(at + 1) << 8;
            float weight = across.radius - fabsf(column - centre_x);
            line_sum += weight * (word >> sampling.shift & sampling.mask);
            line_weights += weight;
            at += sampling.step;
        }
        float weight = down.radius - fabsf(line - centre_y);
        sum += weight * line_sum;
        weights += weight * line_weights;
    }
    return __fdividef(sum, weights);
}

// A sample, and the weight of the one after it.
struct Tap {
    u32 index;
    float weight;
};

// The next column always exists, so that its address is a fixed distance away.
FUNCTION Tap column_tap(const Axis &axis, int x) {
    float centre = position(axis, x);
    int index = min((int)centre, axis.last - 1);
    return {(u32)index, centre - index};
}

FUNCTION Tap line_tap(const Axis &axis, int y) {
    float centre = position(axis, y);
    return {(u32)centre, centre - floorf(centre)};
}

// A line with no weight is not read. From 1080 lines to 360, that is every second one.
struct Lines {
    u64 upper, lower;
};

FUNCTION Lines lines_at(u64 start, u32 pitch, Tap line) {
    u64 upper = start + (u64)line.index * pitch;
    return {upper, upper + (line.weight > 0 ? pitch : 0)};
}

const float TWO_TO_23 = 8388608, TWO_TO_126 = 8.507059173e37f;

// Between the given byte of four words: upper left and right, then lower left and right.
// The bits of a small integer are also those of a float that is 2^149 times smaller. A GPU takes
// such floats at full speed, so the weights undo that factor, and no sample has to be converted.
FUNCTION float blend(const u32 (&words)[4], u32 byte, float across, float down) {
    auto tiny = [&](int corner) { return __uint_as_float(words[corner] & 0xff << 8 * byte); };
    float lower = down * TWO_TO_126, upper = TWO_TO_126 - lower;
    float left = fmaf(upper, tiny(0), lower * tiny(2)), right = fmaf(upper, tiny(1), lower * tiny(3));
    return fmaf(across, right - left, left) * (TWO_TO_23 / (1 << 8 * byte));
}

template <typename Word> FUNCTION void gather(Lines lines, Tap column, u32 step, u32 (&words)[4]) {
    u64 upper = lines.upper + column.index * step, lower = lines.lower + column.index * step;
    words[0] = load<Word>(upper);
    words[1] = load<Word>(upper + step);
    words[2] = load<Word>(lower);
    words[3] = load<Word>(lower + step);
}

// What a thread knows of its columns. The taps are for the first component, and for the others.
struct Columns {
    int x;
    Tap taps[COLUMNS][2];
};

// The three components of each pixel.
FUNCTION void sample(Method method, const Job &job, const Recipe &recipe, const Columns &columns,
                     int y, float (&samples)[COLUMNS][3]) {
    if (method == BILINEAR_NV12) {
        Tap luma_line = line_tap(recipe.down[0], y), chroma_line = line_tap(recipe.down[1], y);
        Lines luma_lines = lines_at(job.starts[0], recipe.components[0].pitch, luma_line);
        Lines chroma_lines = lines_at(job.starts[1], recipe.components[1].pitch, chroma_line);
        u32 luma[COLUMNS][4], chroma[COLUMNS][4];
        UNROLL for (int p = 0; p < COLUMNS; p++) {
            gather<u8>(luma_lines, columns.taps[p][0], 1, luma[p]);
            gather<u16>(chroma_lines, columns.taps[p][1], 2, chroma[p]);
        }
        UNROLL for (int p = 0; p < COLUMNS; p++) {
            samples[p][0] = blend(luma[p], 0, columns.taps[p][0].weight, luma_line.weight);
            samples[p][1] = blend(chroma[p], 0, columns.taps[p][1].weight, chroma_line.weight);
            samples[p][2] = blend(chroma[p], 1, columns.taps[p][1].weight, chroma_line.weight);
        }
        return;
    }
    UNROLL for (int c = 0; c < 3; c++) {
        const Sampling &sampling = recipe.components[c];
        const Axis &across = recipe.across[c > 0], &down = recipe.down[c > 0];
        if (sampling.mask == 0) {
            UNROLL for (int p = 0; p < COLUMNS; p++) samples[p][c] = 0;
        } else if (method == BILINEAR) {
            Tap line = line_tap(down, y);
            Lines lines = lines_at(job.starts[c], sampling.pitch, line);
            UNROLL for (int p = 0; p < COLUMNS; p++) {
                u32 words[4];
                gather<u8>(lines, columns.taps[p][c > 0], sampling.step, words);
                samples[p][c] = blend(words, 0, columns.taps[p][c > 0].weight, line.weight);
            }
        } else {
            UNROLL for (int p = 0; p < COLUMNS; p++) {
                samples[p][c] = filter(job.starts[c], sampling, across, down, columns.x + p, y);
            }
        }
    }
}

// Each type gives the bits of four values, and of one.
struct Uint8 {
    // The sum has the rounded value in its low bits.
    FUNCTION u32 word(float value) { return __float_as_uint(value + TWO_TO_23); }
    FUNCTION u8 one(float value) { return word(value); }
    FUNCTION u32 four(float a, float b, float c, float d) {
        u32 low = __byte_perm(word(a), word(b), 0x40), high = __byte_perm(word(c), word(d), 0x40);
        return __byte_perm(low, high, 0x5410);
    }
};

struct Float16 {
    FUNCTION u16 one(float value) { return float16_pair(value, 0); }
    FUNCTION u64 four(float a, float b, float c, float d) {
        return float16_pair(a, b) | (u64)float16_pair(c, d) << 32;
    }
};

struct Bfloat16 {
    FUNCTION u32 rounded(float value) {
        u32 word = __float_as_uint(value);
        return word + 0x7fff + (word >> 16 & 1);
    }
    FUNCTION u32 pair(float a, float b) { return __byte_perm(rounded(a), rounded(b), 0x7632); }
    FUNCTION u16 one(float value) { return rounded(value) >> 16; }
    FUNCTION u64 four(float a, float b, float c, float d) { return pair(a, b) | (u64)pair(c, d) << 32; }
};

struct Float32 {
    FUNCTION u32 one(float value) { return __float_as_uint(value); }
    FUNCTION Quad four(float a, float b, float c, float d) { return {{one(a), one(b), one(c), one(d)}}; }
};

typedef float Values[COLUMNS][4];

FUNCTION u64 address(const Target &target, int channel, int x, int y) {
    const Channel &it = target.channels[channel];
    return it.start + blockIdx.z * target.row_stride + (u64)(u32)x * it.step + (u64)(u32)y * it.pitch;
}

template <typename Type, int CHANNELS> FUNCTION void interleave(u64 at, const Values &values) {
    auto value = [&](int index) { return values[index / CHANNELS][index % CHANNELS]; };
    UNROLL for (int i = 0; i < COLUMNS * CHANNELS; i += 4) {
        auto bits = Type::four(value(i), value(i + 1), value(i + 2), value(i + 3));
        store(at + i / 4 * sizeof bits, bits);
    }
}

template <typename Type>
FUNCTION void write_planes(const Target &target, int count, int x, int y, const Values &values) {
    UNROLL for (int c = 0; c < 4; c++) {
        if (c >= count) break;
        store(address(target, c, x, y), Type::four(values[0][c], values[1][c], values[2][c], values[3][c]));
    }
}

template <typename Type> FUNCTION void write(const Target &target, int x, int y, const Values &values) {
    int count = target.channel_count;
    if (target.packing == SCATTERED || x + COLUMNS > target.width) {
        UNROLL for (int c = 0; c < 4; c++) {
            UNROLL for (int p = 0; p < COLUMNS; p++) {
                if (c >= count || x + p >= target.width) break;
                store(address(target, c, x + p, y), Type::one(values[p][c]));
            }
        }
    } else if (target.packing == PLANAR) {
        write_planes<Type>(target, count, x, y, values);
    } else if (count == 2) {
        interleave<Type, 2>(address(target, 0, x, y), values);
    } else if (count == 3) {
        interleave<Type, 3>(address(target, 0, x, y), values);
    } else {
        interleave<Type, 4>(address(target, 0, x, y), values);
    }
}

FUNCTION void mix(const Target &target, const Recipe &recipe, const float (&samples)[3],
                  float (&pixel)[4]) {
    UNROLL for (int c = 0; c < 4; c++) {
        float value = recipe.matrix[c][3];
        UNROLL for (int s = 0; s < 3; s++) value = fmaf(recipe.matrix[c][s], samples[s], value);
        pixel[c] = fmaf(__saturatef(value), target.channels[c].gain, target.channels[c].bias);
    }
}

FUNCTION void pad(const Target &target, float (&pixel)[4]) {
    UNROLL for (int c = 0; c < 4; c++) pixel[c] = target.channels[c].pad;
}

// Converts a thread's lines, and gives each to `write`.
template <typename Write>
FUNCTION void each_line(const Target &target, const Job &job, const Recipe &recipe, int x,
                        Method method, Write write) {
    int top = (blockIdx.y * blockDim.y + threadIdx.y) * target.lines_per_thread;
    int bottom = min(top + target.lines_per_thread, target.height);
    bool has_picture = recipe.left < x + COLUMNS && x < recipe.right;
    bool has_padding = x < recipe.left || recipe.right < x + COLUMNS;

    Columns columns;
    columns.x = x;
    UNROLL for (int p = 0; p < COLUMNS; p++) {
        columns.taps[p][0] = column_tap(recipe.across[0], x + p);
        columns.taps[p][1] = column_tap(recipe.across[1], x + p);
    }

    NO_UNROLL for (int y = top; y < bottom; y++) {
        Values values;
        if (has_picture && recipe.top <= y && y < recipe.bottom) {
            float samples[COLUMNS][3];
            sample(method, job, recipe, columns, y, samples);
            UNROLL for (int p = 0; p < COLUMNS; p++) mix(target, recipe, samples[p], values[p]);
            if (has_padding) {
                UNROLL for (int p = 0; p < COLUMNS; p++) {
                    if (x + p < recipe.left || recipe.right <= x + p) pad(target, values[p]);
                }
            }
        } else {
            UNROLL for (int p = 0; p < COLUMNS; p++) pad(target, values[p]);
        }
        write(y, values);
    }
}

// From a decoder to a model. With nothing left to choose, the loop is shorter.
template <typename Type>
FUNCTION void nv12_to_planes(const Target &target, const Job &job, const Recipe &recipe, int x) {
    each_line(target, job, recipe, x, BILINEAR_NV12,
              [&](int y, const Values &values) { write_planes<Type>(target, 3, x, y, values); });
}

FUNCTION void convert(const Target &target, const Job &job, const Recipe &recipe) {
    int x = COLUMNS * (blockIdx.x * blockDim.x + threadIdx.x);
    if (x >= target.width) return;
    bool is_three_planes = target.packing == PLANAR && target.channel_count == 3;
    if (job.method == BILINEAR_NV12 && is_three_planes && target.width % COLUMNS == 0) {
        if (target.dtype == FLOAT16) return nv12_to_planes<Float16>(target, job, recipe, x);
        if (target.dtype == FLOAT32) return nv12_to_planes<Float32>(target, job, recipe, x);
    }
    each_line(target, job, recipe, x, job.method, [&](int y, const Values &values) {
        switch (target.dtype) {
            case UINT8: return write<Uint8>(target, x, y, values);
            case FLOAT16: return write<Float16>(target, x, y, values);
            case BFLOAT16: return write<Bfloat16>(target, x, y, values);
            case FLOAT32: return write<Float32>(target, x, y, values);
        }
    });
}

// Left to itself, the assembler saves registers by waiting for each pixel's loads in turn.
#define KERNEL extern "C" __global__ void __launch_bounds__(128, 5)

KERNEL convert_inline(const InlineTable table) {
    const Job &job = table.jobs[blockIdx.z];
    convert(table.target, job, table.recipes[job.recipe]);
}

KERNEL convert_from_memory(const TableInMemory table) {
    const Job &job = ((const Job *)table.jobs)[blockIdx.z];
    convert(table.target, job, ((const Recipe *)table.recipes)[job.recipe]);
}
