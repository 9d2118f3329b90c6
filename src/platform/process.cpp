#include "platform/process.h"

#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <span>

namespace plait {
namespace {

using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

std::string find_in_notes(const char* notes, const Segment& segment) {
  const size_t alignment = segment.p_align == 8 ? 8 : 4;
  const auto padded = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (const char* end = notes + segment.p_memsz; notes + sizeof(Note) <= end;) {
    const auto& note = *reinterpret_cast<const Note*>(notes);
    const char* contents = notes + padded(sizeof(Note) + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID) return {contents, note.n_descsz};
    notes = contents + padded(note.n_descsz);
  }
  return {};
}

int search_binary(dl_phdr_info* binary, size_t /*size*/, void* result) {
  const std::span<const Segment> segments(binary->dlpi_phdr, binary->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&search_binary) - binary->dlpi_addr;
  const bool is_ours = std::ranges::any_of(segments, [&](const Segment& segment) {
    return segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz;
  });
  if (!is_ours) return 0;
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const char*>(binary->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(result) += find_in_notes(notes, segment);
  }
  return 1;
}

}  // namespace

const std::string& build_id() {
  static const std::string id = [] {
    std::string found;
    dl_iterate_phdr(search_binary, &found);
    return found;
  }();
  return id;
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

int process_id() { return getpid(); }
int64_t user_id() { return geteuid(); }

void call_in_forked_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

void call_at_exit(void (*handler)(int status, void* context), void* context) {
  on_exit(handler, context);
}

}  // namespace plait
