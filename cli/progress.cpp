#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "commands.h"

namespace plait::cli {

void with_progress(std::string_view activity, const std::function<void()>& work) {
  const auto show = [activity](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    int seconds = 0;
    while (!stopped.wait_for(lock, stop, std::chrono::seconds(1),
                             [&] { return stop.stop_requested(); })) {
      std::fputs(fmt::format("\r{}: {} s", activity, ++seconds).c_str(), stderr);
    }
    if (seconds > 0) std::fputs("\r\033[K", stderr);
  };
  const std::jthread display = isatty(STDERR_FILENO) != 0 ? std::jthread(show) : std::jthread();
  work();
}

}  // namespace plait::cli
