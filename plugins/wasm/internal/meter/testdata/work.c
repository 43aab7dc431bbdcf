// This guest folds varied work into one number: jump tables, function pointers,
// bulk memory and SIMD with every shape of immediate.
#include <stdint.h>
#include <wasm_simd128.h>

static uint8_t data[8192], copy[8192];

static uint64_t ackermann(uint64_t m, uint64_t n) {
  return m == 0 ? n + 1 : ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1));
}
static uint64_t twice(uint64_t x) { return 2 * x; }
static uint64_t small(uint64_t x) { return x + ackermann(2, x % 5); }
static uint64_t (*volatile steps[])(uint64_t) = {twice, small};

__attribute__((export_name("work"))) uint64_t work(uint32_t seed) {
  uint64_t x = seed;
  __builtin_memset(data, (int)seed, sizeof data - seed % 100);
  for (int i = 0; i < 4096; i++) {
    x = x * 6364136223846793005u + 1442695040888963407u;
    switch (x >> 61) {
    case 0: data[i] = (uint8_t)(x >> 32); break;
    case 1: x = steps[i & 1](x); break;
    case 2: x ^= (uint64_t)(int8_t)data[i / 2]; break;
    case 3: x += (uint64_t)(int32_t)((float)i * 1.5f); break;
    case 4: continue;
    default: data[2 * i] ^= (uint8_t)i;
    }
  }
  __builtin_memcpy(copy, data, sizeof data - seed % 50);
  v128_t sum = wasm_i32x4_const(1, 2, 3, 0x0b0c0340);
  for (int i = 0; i + 16 < (int)sizeof copy; i += 16) {
    v128_t v = wasm_v128_load(copy + i);
    v = wasm_i8x16_shuffle(v, sum, 3, 16, 11, 12, 0, 31, 2, 4, 5, 6, 7, 8, 9, 10, 13, 14);
    v = wasm_v128_load16_lane(data + i, v, 3);
    v = wasm_i32x4_add(v, wasm_i32x4_dot_i16x8(v, wasm_v128_load32_zero(data + i)));
    v = wasm_v128_xor(v, wasm_i32x4_trunc_sat_f32x4(wasm_f32x4_sqrt(wasm_f32x4_convert_u32x4(v))));
    sum = wasm_i64x2_add(wasm_i64x2_mul(sum, wasm_i64x2_splat(31)), wasm_i8x16_replace_lane(v, 11, (int8_t)i));
    wasm_v128_store8_lane(copy + i + 16, sum, 3);
  }
  return x ^ (uint64_t)wasm_i64x2_extract_lane(sum, 0) ^ (uint64_t)wasm_i64x2_extract_lane(sum, 1);
}
