/* A loop that keeps one dot-product instruction busy. dots.py chooses which, by defining its macro.
   CHAINS independent results hide its latency, and still fit in the registers. */
#include <stdint.h>

enum { STEPS = 4096, LEFT = 3, RIGHT = 5, MULTIPLIER = 108 };

#if defined(VPDPBUSD_512) || defined(VPMADDUBSW_512) || defined(VDPBF16PS_512)
enum { VECTOR_BYTES = 64, CHAINS = 24 };
#elif defined(VPDPBUSD_256) || defined(VPMADDUBSW_256)
enum { VECTOR_BYTES = 32, CHAINS = 12 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 24 };
#endif

/* Assembly, because compilers copy the sums of the intrinsics between registers, and may fold constant products. */
#if defined(VPMADDUBSW_512) || defined(VPMADDUBSW_256)
/* This one adds to no sum. A kernel must add its results, but may do so as seldom as its range allows, so the
   ceiling has no additions: a lane becomes MULTIPLIER times its low byte, plus its high byte. */
typedef int16_t Lane, Bits;
#define OPERANDS {0, 1 << 8 | MULTIPLIER}
#define STEP(chain) __asm__("vpmaddubsw %1, %0, %0" : "+v"(chain) : "v"(right))
#elif defined(VDPBF16PS_512)
typedef float Lane;
typedef int32_t Bits;
#define OPERANDS {0x40404040, 0x40a040a0} /* LEFT and RIGHT, each twice in bfloat16 */
#define STEP(chain) __asm__("vdpbf16ps %2, %1, %0" : "+v"(chain) : "v"(left), "v"(right))
#else
typedef int32_t Lane, Bits;
#define OPERANDS {LEFT * 0x01010101, RIGHT * 0x01010101}
#if defined(VPDPBUSD_512)
#define STEP(chain) __asm__("vpdpbusd %2, %1, %0" : "+v"(chain) : "v"(left), "v"(right))
#elif defined(VPDPBUSD_256)
#define STEP(chain) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(chain) : "x"(left), "x"(right))
#elif defined(SDOT_128)
#define STEP(chain) __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(chain) : "w"(left), "w"(right))
#else
#error no instruction is chosen
#endif
#endif

const int chains = CHAINS, steps = STEPS, product = LEFT * RIGHT, multiplier = MULTIPLIER;

typedef Lane Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef Bits Operand __attribute__((vector_size(VECTOR_BYTES)));

/* Chain i starts at i + 1 in every lane. Returns the sum of all lanes over all calls.
   The volatile accesses make the compiler do each call anew. */
uint64_t dot_loop(int64_t calls) {
  const Bits operands[] = OPERANDS;
  __attribute__((unused)) const Operand left = (Operand){0} + operands[0], right = (Operand){0} + operands[1];
  volatile Lane one = 1;
  uint64_t total = 0;
  for (int64_t call = 0; call < calls; call++) {
    Vector chain[CHAINS];
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) chain[i] = (Vector){0} + (Lane)(one * (i + 1));
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
      for (int i = 0; i < CHAINS; i++) STEP(chain[i]);
    }
    typedef int32_t Sums __attribute__((vector_size(VECTOR_BYTES / sizeof(Lane) * sizeof(int32_t))));
    Sums sums = {0};
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) sums += __builtin_convertvector(chain[i], Sums);
    for (unsigned lane = 0; lane < VECTOR_BYTES / sizeof(Lane); lane++) total += (uint64_t)sums[lane];
  }
  return total;
}
