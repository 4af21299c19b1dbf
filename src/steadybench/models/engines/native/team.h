// A parallel loop on somebody else's thread pool (XLA's).
//
// A decode step is some 150 kernels of about 100 us, and waking a pool thread takes a good part of that. So a
// helper that has finished stays a moment, in case another loop follows. The caller works too and never waits
// for a helper to start, so a busy pool slows a loop but cannot block it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "vectors.h"

namespace steady {

struct Pool {
  int threads;
  std::function<void(void (*)())> schedule;
};

namespace team {

// Longer than XLA's work between two kernels of a step, and short enough not to hold up its own tasks.
constexpr std::chrono::microseconds kLinger{100};
constexpr int kMaxThreads = 256;
constexpr int kSpinsBeforeYield = 4096;  // by then the thread that we wait for has probably lost its core

// Each thread has a run of consecutive tasks, so that it reads memory in order.
struct alignas(kCacheLineBytes) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

struct Loop {
  void (*run)(const void* body, int64_t task);
  const void* body;
  int threads;
  std::atomic<int> joined{1};
};

inline Share shares[kMaxThreads];
inline std::atomic<bool> taken{false};  // one loop at a time has the helpers
inline std::atomic<Loop*> open_loop{nullptr};
inline std::atomic<int> helpers{0}, working{0};
alignas(kCacheLineBytes) inline std::atomic<uint64_t> loops_opened{0};

STEADY_INLINE void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Its own share first, then what the others have left.
inline void work(const Loop& loop, int own) {
  for (int offset = 0; offset < loop.threads; ++offset) {
    Share& share = shares[(own + offset) % loop.threads];
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) loop.run(loop.body, task);
    }
  }
}

inline bool await_loop_after(uint64_t seen) {
  const auto deadline = std::chrono::steady_clock::now() + kLinger;
  while (loops_opened.load() == seen) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    pause();
  }
  return true;
}

inline void help() {
  uint64_t seen;
  do {
    seen = loops_opened.load();
    ++working;  // before looking, so that a loop that we see stays alive
    if (Loop* loop = open_loop.load()) work(*loop, loop->joined++);
    --working;
  } while (await_loop_after(seen));
  --helpers;
}

}  // namespace team

// Calls body(0) to body(count - 1), and returns when all have finished.
template <typename Body>
void parallel_for(const Pool& pool, int64_t count, const Body& body) {
  using namespace team;
  const int threads = std::min<int64_t>({pool.threads, kMaxThreads, count});
  if (threads < 2 || taken.exchange(true)) {
    for (int64_t task = 0; task < count; ++task) body(task);
    return;
  }
  Loop loop{[](const void* body, int64_t task) { (*static_cast<const Body*>(body))(task); }, &body, threads};
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread].next.store(count * thread / threads, std::memory_order_relaxed);
    shares[thread].end = count * (thread + 1) / threads;
  }
  open_loop = &loop;
  ++loops_opened;
  for (int missing = threads - 1 - helpers; missing > 0; --missing) {
    ++helpers;
    pool.schedule(help);
  }
  work(loop, 0);
  open_loop = nullptr;
  for (int spins = 0; working > 0; ++spins) spins < kSpinsBeforeYield ? team::pause() : std::this_thread::yield();
  taken = false;
}

}  // namespace steady
