/* Loops that keep the multiply-add units, or the load units, of every thread busy. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* CHAINS independent sums hide the latency of a multiply-add, and still fit in the registers. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, CHAINS = 12 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, CHAINS = 24 };
#else
enum { VECTOR_BYTES = 16, CHAINS = 12 };
#endif
enum { STEPS = 4096, STREAMS = 4 }; /* one stream alone leaves the prefetcher idle */
enum Task { GROW_FLOAT, GROW_DOUBLE, FILL, READ, WARM_AND_READ, GIVEN_LOOP };
typedef uint64_t Loop(int64_t calls);

const int vector_bytes = VECTOR_BYTES, chains = CHAINS, steps = STEPS;

typedef uint64_t Words __attribute__((vector_size(VECTOR_BYTES)));

/* Chain i starts at i + 1 in every lane and grows by 1/STEPS in each step. Returns the sum of all lanes.
   The volatile accesses make the compiler do each call anew. */
#define DEFINE_GROW(name, type)                                                   \
  static double name(int64_t calls) {                                             \
    typedef type Vector __attribute__((vector_size(VECTOR_BYTES)));               \
    volatile type given_rate = (type)1 / STEPS, one = 1;                          \
    volatile double total = 0;                                                    \
    for (int64_t call = 0; call < calls; call++) {                                \
      Vector chain[CHAINS], sum = {0}, rate = sum + given_rate;                   \
      _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++)                   \
        chain[i] = sum + one * (type)(i + 1);                                     \
      for (int step = 0; step < STEPS; step++) {                                  \
        _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++)                 \
          chain[i] += chain[i] * rate;                                            \
      }                                                                           \
      _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++) sum += chain[i];  \
      for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(type); lane++)           \
        total += sum[lane];                                                       \
    }                                                                             \
    return total;                                                                 \
  }
DEFINE_GROW(grow_float, float)
DEFINE_GROW(grow_double, double)

static uint64_t sum_words(const uint64_t *data, int64_t words, int64_t calls) {
  const int64_t length = words * 8 / VECTOR_BYTES / STREAMS;
  Words even[STREAMS] = {{0}}, odd[STREAMS] = {{0}}, sum = {0};
  for (int64_t call = 0; call < calls; call++) {
    for (const Words *at = (const Words *)data, *end = at + length; at < end; at += 2) {
#pragma GCC unroll 4
      for (int stream = 0; stream < STREAMS; stream++) {
        even[stream] += at[stream * length];
        odd[stream] += at[stream * length + 1];
      }
    }
    __asm__ volatile("" ::: "memory"); /* the next pass must read again */
  }
#pragma GCC unroll 4
  for (int stream = 0; stream < STREAMS; stream++) sum += even[stream] + odd[stream];
  uint64_t total = 0;
  for (int lane = 0; lane < VECTOR_BYTES / 8; lane++) total += sum[lane];
  return total;
}

typedef struct {
  pthread_t thread;
  int task, cpu;
  int64_t calls, first, words;
  uint64_t *data;
  Loop *loop;
  atomic_int *missing;
  double start, end;
  union { double real; uint64_t whole; } result;
} Part;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *work(void *argument) {
  Part *part = argument;
#ifdef __linux__
  if (part->cpu >= 0) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(part->cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
  }
#endif
  if (part->task == WARM_AND_READ) part->result.whole = sum_words(part->data, part->words, 1);
  atomic_fetch_sub(part->missing, 1);
  while (atomic_load(part->missing) > 0) sched_yield();
  part->start = now();
  if (part->task == GROW_FLOAT) part->result.real = grow_float(part->calls);
  else if (part->task == GROW_DOUBLE) part->result.real = grow_double(part->calls);
  else if (part->task == GIVEN_LOOP) part->result.whole = part->loop(part->calls);
  else if (part->task != FILL) part->result.whole = sum_words(part->data, part->words, part->calls);
  else for (int64_t i = 0; i < part->words; i++) part->data[i] = (uint64_t)(part->first + i);
  part->end = now();
  return NULL;
}

/* Every thread does `task` `calls` times, on its own `words` of `data` and on its entry of `cpus` (-1: any),
   and leaves 8 bytes in `results`. Returns the seconds from the first start to the last end, or -1. */
double run_threads(int task, int threads, const int *cpus, int64_t calls, uint64_t *data, int64_t words,
                   Loop *loop, uint64_t *results) {
  Part *parts = calloc((size_t)threads, sizeof(Part));
  if (!parts) return -1;
  atomic_int missing = threads;
  int started = 0;
  for (; started < threads; started++) {
    Part *part = &parts[started];
    *part = (Part){.task = task, .cpu = cpus[started], .calls = calls, .first = started * words,
                   .words = words, .data = data + started * words, .loop = loop, .missing = &missing};
    if (pthread_create(&part->thread, NULL, work, part)) break;
  }
  atomic_fetch_sub(&missing, threads - started);
  double start = 0, end = 0;
  for (int i = 0; i < started; i++) {
    pthread_join(parts[i].thread, NULL);
    memcpy(&results[i], &parts[i].result, sizeof results[i]);
    if (i == 0 || parts[i].start < start) start = parts[i].start;
    if (parts[i].end > end) end = parts[i].end;
  }
  free(parts);
  return started == threads ? end - start : -1;
}
