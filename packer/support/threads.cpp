#include "packer/support/threads.h"

#include <pthread.h>

#include <future>
#include <system_error>
#include <vector>

namespace kpack {

void run_on_threads(unsigned count, size_t stack_bytes, const std::function<void()>& work) {
  using Job = std::packaged_task<void()>;
  const auto run = [](void* job) -> void* {
    (*static_cast<Job*>(job))();
    return nullptr;
  };
  std::vector<Job> jobs(count);
  for (Job& job : jobs) job = Job(work);
  std::vector<pthread_t> threads(count);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  int error = pthread_attr_setstacksize(&attributes, stack_bytes);
  unsigned started = 0;
  while (error == 0 && started < count) {
    error = pthread_create(&threads[started], &attributes, run, &jobs[started]);
    if (error == 0) ++started;
  }
  pthread_attr_destroy(&attributes);
  for (unsigned i = 0; i < started; ++i) pthread_join(threads[i], nullptr);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a thread");
  for (Job& job : jobs) job.get_future().get();
}

}  // namespace kpack
