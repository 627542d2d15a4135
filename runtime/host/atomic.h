#pragma once

namespace kpack {

enum class Order : unsigned char {
  relaxed = __ATOMIC_RELAXED,
  acquire = __ATOMIC_ACQUIRE,
  release = __ATOMIC_RELEASE,
  sequential = __ATOMIC_SEQ_CST,
};

/// As much of std::atomic as the host layer uses, which has no C++ library: see system.h.
/// Copying one is not atomic.
template <typename T>
class Atomic {
 public:
  template <Order order = Order::sequential>
  T load() const {
    return __atomic_load_n(&value_, static_cast<int>(order));
  }
  template <Order order = Order::sequential>
  void store(T value) {
    __atomic_store_n(&value_, value, static_cast<int>(order));
  }
  template <Order order = Order::sequential>
  T exchange(T value) {
    return __atomic_exchange_n(&value_, value, static_cast<int>(order));
  }
  /// May fail for no reason. On failure, `expected` becomes the present value.
  template <Order order = Order::sequential>
  bool compare_exchange(T& expected, T value) {
    return __atomic_compare_exchange_n(&value_, &expected, value, true, static_cast<int>(order),
                                       __ATOMIC_RELAXED);
  }
  /// These two give the new value.
  template <Order order = Order::sequential>
  T add(T amount) {
    return __atomic_add_fetch(&value_, amount, static_cast<int>(order));
  }
  template <Order order = Order::sequential>
  T subtract(T amount) {
    return __atomic_sub_fetch(&value_, amount, static_cast<int>(order));
  }

 private:
  T value_ = {};
};

}  // namespace kpack
