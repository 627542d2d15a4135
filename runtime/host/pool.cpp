// A thread pool for launches that last microseconds.
//
// Each thread has a lane: a contiguous share of the blocks, claimed through one counter. A thread
// drains its own lane and then the others', so successive kernels tend to find their data in the
// same core's cache, and a thread that is late or asleep holds nobody up. Workers spin briefly
// after a launch, since the next one usually follows at once, and then sleep.
//
// Between cores that share no cache, moving a short kernel's data costs more than its work. So the
// pool times how soon a worker answers a launch, now and then since threads migrate, and while that
// is slow, and kernels are short on average, the caller runs them alone. It does not choose kernel
// by kernel, since each change of way moves the data too.
//
// A kernel that is launched again at once, as a recurrent cell is, has each share taken in the
// opposite order. It then starts with the weights that the cache still holds.
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <new>

#include "kpack/host.h"
#include "runtime/core/failure.h"

using kpack::core::fail;

namespace {

constexpr size_t cache_line = 64;
constexpr uint32_t max_threads = 1024;
constexpr int spins_before_rest = 4096;  // About 100 microseconds.

constexpr uint32_t shortest_period = 2048;  // In launches. It grows while the answers stay slow.
constexpr uint32_t longest_period = 16384;
constexpr uint32_t probes_per_period = 32;
constexpr int64_t near_round_trip_ns = 320;
constexpr int64_t short_kernel_ns = 30'000;
constexpr int64_t averaged_launches = 256;

int64_t now_ns() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

struct alignas(cache_line) Lane {
  /// The next block in the low half, and the end of the share in the high half.
  std::atomic<uint64_t> blocks{0};
  kpack_pool* pool = nullptr;
  pthread_t thread{};
};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

struct alignas(cache_line) kpack_pool {
  kpack_executor executor{};
  uint32_t threads = 1;

  alignas(cache_line) std::atomic<bool> busy{false};  ///< Its holder owns the next six.
  uint32_t period = shortest_period;
  uint32_t turn = 0;
  uint32_t quick_answers = 0;  ///< To this period's probes.
  int64_t mean_work_ns = short_kernel_ns;
  kpack_kernel_fn last_kernel = nullptr;
  bool turns_back = false;

  // The present launch. It is read only by a thread that holds one of its blocks.
  alignas(cache_line) std::atomic<uint32_t> launches{0};
  std::atomic<bool> is_probe{false};
  bool is_backwards = false;
  kpack_kernel_fn kernel = nullptr;
  kpack_kernel_args args{};

  alignas(cache_line) std::atomic<uint32_t> unfinished{0};
  std::atomic<int32_t> result{0};
  std::atomic<uint32_t> answered{0};  ///< The last probe that a worker saw.

  alignas(cache_line) std::atomic<uint32_t> sleepers{0};
  std::atomic<bool> closing{false};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

  Lane* lanes() { return reinterpret_cast<Lane*>(this + 1); }
};

namespace {

bool claim(Lane& lane, uint32_t& block) {
  uint64_t blocks = lane.blocks.load(std::memory_order_relaxed);
  do {
    block = static_cast<uint32_t>(blocks);
    if (block >= blocks >> 32) return false;
  } while (!lane.blocks.compare_exchange_weak(blocks, blocks + 1, std::memory_order_acquire));
  return true;
}

uint64_t share_start(const kpack_pool& pool, uint64_t lane) {
  return pool.args.block_dim * lane / pool.threads;
}

void drain(kpack_pool& pool, uint32_t own_lane) {
  uint32_t finished = 0;
  for (uint32_t i = 0; i < pool.threads; ++i) {
    const uint32_t lane = (own_lane + i) % pool.threads;
    for (uint32_t block = 0; claim(pool.lanes()[lane], block); ++finished) {
      kpack_kernel_args args = pool.args;
      args.block_index = pool.is_backwards
                             ? share_start(pool, lane) + share_start(pool, lane + 1) - 1 - block
                             : block;
      if (const int32_t result = pool.kernel(&args); result != 0) pool.result = result;
    }
  }
  if (finished > 0) pool.unfinished.fetch_sub(finished, std::memory_order_release);
}

/// Gives the launch's number.
uint32_t announce(kpack_pool& pool) {
  const uint32_t launch = ++pool.launches;
  if (pool.sleepers == 0) return launch;
  pthread_mutex_lock(&pool.mutex);
  pthread_cond_broadcast(&pool.wake);
  pthread_mutex_unlock(&pool.mutex);
  return launch;
}

void await_launch(kpack_pool& pool, uint32_t seen) {
  for (int spin = 0; spin < spins_before_rest; ++spin) {
    if (pool.launches.load(std::memory_order_relaxed) != seen) return;
    relax();
  }
  pthread_mutex_lock(&pool.mutex);
  ++pool.sleepers;
  while (pool.launches == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
  --pool.sleepers;
  pthread_mutex_unlock(&pool.mutex);
}

void* work(void* own_lane) {
  auto* lane = static_cast<Lane*>(own_lane);
  kpack_pool& pool = *lane->pool;
  for (uint32_t seen = 0;;) {
    await_launch(pool, seen);
    seen = pool.launches;
    if (pool.is_probe) pool.answered = seen;
    if (pool.closing) return nullptr;
    drain(pool, static_cast<uint32_t>(lane - pool.lanes()));
  }
}

int32_t run_alone(kpack_kernel_fn kernel, kpack_kernel_args args, bool is_backwards) {
  int32_t result = 0;
  for (uint32_t i = 0; i < args.block_dim && result == 0; ++i) {
    args.block_index = is_backwards ? args.block_dim - 1 - i : i;
    result = kernel(&args);
  }
  return result;
}

bool is_answered_by(int64_t deadline, const kpack_pool& pool, uint32_t launch) {
  while (pool.answered != launch && now_ns() < deadline) relax();
  return now_ns() < deadline;
}

int32_t run_together(kpack_pool& pool, kpack_kernel_fn kernel, const kpack_kernel_args* args,
                     bool probes) {
  pool.kernel = kernel;
  pool.args = *args;
  pool.is_backwards = pool.turns_back;
  pool.result.store(0, std::memory_order_relaxed);
  pool.unfinished.store(args->block_dim, std::memory_order_relaxed);
  for (uint64_t i = 0; i < pool.threads; ++i) {
    pool.lanes()[i].blocks.store(share_start(pool, i + 1) << 32 | share_start(pool, i),
                                 std::memory_order_release);
  }
  pool.is_probe.store(probes, std::memory_order_relaxed);
  const int64_t deadline = probes ? now_ns() + near_round_trip_ns : 0;
  const uint32_t launch = announce(pool);
  if (probes && is_answered_by(deadline, pool, launch)) ++pool.quick_answers;
  drain(pool, 0);
  for (int spin = 0; pool.unfinished.load(std::memory_order_acquire) != 0;) {
    if (spin < spins_before_rest) {
      ++spin;
      relax();
    } else {
      sched_yield();
    }
  }
  return pool.result;
}

int32_t run_the_quicker_way(kpack_pool& pool, kpack_kernel_fn kernel,
                            const kpack_kernel_args* args) {
  const bool is_near = pool.quick_answers >= probes_per_period / 2;
  if (pool.turn == pool.period) {
    pool.period = is_near ? shortest_period : std::min(2 * pool.period, longest_period);
    pool.turn = pool.quick_answers = 0;
  }
  const bool probes = pool.turn++ < probes_per_period;
  if (probes || is_near) return run_together(pool, kernel, args, probes);

  const bool is_alone = pool.mean_work_ns < short_kernel_ns;
  const int64_t start = now_ns();
  const int32_t result = is_alone ? run_alone(kernel, *args, pool.turns_back)
                                  : run_together(pool, kernel, args, false);
  const int64_t work =
      (now_ns() - start) * (is_alone ? 1 : std::min(pool.threads, args->block_dim));
  pool.mean_work_ns += (work - pool.mean_work_ns) / averaged_launches;
  return result;
}

int32_t run_blocks(void* self, kpack_kernel_fn kernel, const kpack_kernel_args* args) {
  auto& pool = *static_cast<kpack_pool*>(self);
  if (args->block_dim <= 1 || pool.busy.exchange(true, std::memory_order_acquire))
    return run_alone(kernel, *args, false);
  pool.turns_back = kernel == pool.last_kernel && !pool.turns_back;
  pool.last_kernel = kernel;
  const int32_t result = pool.threads == 1 ? run_alone(kernel, *args, pool.turns_back)
                                           : run_the_quicker_way(pool, kernel, args);
  pool.busy.store(false, std::memory_order_release);
  return result;
}

}  // namespace

kpack_status kpack_pool_create(uint32_t threads, kpack_pool** pool, kpack_error* error) {
  if (threads < 1 || threads > max_threads) {
    return fail(error, KPACK_INVALID_ARGUMENT, "a pool takes 1 to %0 threads, not %1", "",
                max_threads, threads);
  }
  void* memory = std::aligned_alloc(cache_line, sizeof(kpack_pool) + threads * sizeof(Lane));
  if (memory == nullptr) return fail(error, KPACK_SYSTEM_ERROR, "out of memory");
  auto* self = new (memory) kpack_pool;
  self->executor = {run_blocks, self};
  for (uint32_t i = 0; i < threads; ++i) (new (self->lanes() + i) Lane)->pool = self;

  for (; self->threads < threads; ++self->threads) {
    Lane& lane = self->lanes()[self->threads];
    if (const int cause = pthread_create(&lane.thread, nullptr, work, &lane); cause != 0) {
      kpack_pool_destroy(self);
      return fail(error, KPACK_SYSTEM_ERROR, "cannot start a thread: %s", std::strerror(cause));
    }
  }
  *pool = self;
  return KPACK_OK;
}

void kpack_pool_destroy(kpack_pool* pool) {
  if (pool == nullptr) return;
  pool->closing = true;
  announce(*pool);
  for (uint32_t i = 1; i < pool->threads; ++i) pthread_join(pool->lanes()[i].thread, nullptr);
  std::free(pool);
}

const kpack_executor* kpack_pool_executor(kpack_pool* pool) { return &pool->executor; }
