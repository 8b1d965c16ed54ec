#include "plugin_loader.hpp"

#include <dlfcn.h>

#include <cstring>
#include <fstream>

#ifdef __linux__
#include <link.h>
#endif

#include "errors.hpp"

namespace fmha {
namespace {

// The dynamic loader maps segments without checking the file's size, and dies of SIGBUS.
bool is_cut_short([[maybe_unused]] const std::string& path) {
#ifdef __linux__
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const uint64_t size = file.tellg();
  const auto read = [&](auto& record, uint64_t offset) {
    return bool(file.seekg(offset).read(reinterpret_cast<char*>(&record), sizeof record));
  };
  ElfW(Ehdr) header;
  if (!read(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG)) return false;
  for (int index = 0; index < header.e_phnum; ++index) {
    ElfW(Phdr) segment;
    if (!read(segment, header.e_phoff + index * sizeof segment)) return true;
    if (segment.p_offset + segment.p_filesz > size) return true;
  }
#endif
  return false;
}

}  // namespace

const fmha_plugin* open_plugin(const std::string& path, std::string& failure) {
  const auto refuse = [&](const auto&... why) {
    failure = join(why...);
    return nullptr;
  };
  if (is_cut_short(path)) return refuse(path, " is truncated; reinstall it");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) return refuse("cannot load ", dlerror());
  const auto entry =
      reinterpret_cast<const fmha_plugin* (*)()>(dlsym(library, "fmha_plugin_entry"));
  const fmha_plugin* plugin = entry ? entry() : nullptr;
  if (!plugin) return refuse(path, " is not an fmha_native library: fmha_plugin_entry is missing");
  if (plugin->abi_version != FMHA_ABI_VERSION) {
    return refuse(path, " has plug-in ABI version ", plugin->abi_version,
                  ", but this fmha_native has version ", FMHA_ABI_VERSION,
                  "; install both from one release");
  }
  return plugin;
}

}  // namespace fmha
