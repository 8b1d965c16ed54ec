// Opens one GPU library.
#pragma once

#include <string>

#include "fmha/plugin.h"

namespace fmha {

// Null, with the reason, if the file is no library of this ABI. A library is never unloaded.
const fmha_plugin* open_plugin(const std::string& path, std::string& failure);

}  // namespace fmha
