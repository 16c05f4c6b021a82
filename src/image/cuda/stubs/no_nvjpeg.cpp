// This stub replaces runtime/nvjpeg.cpp in a build that did not find nvjpeg.h.

#include "core/error.hpp"
#include "image/cuda/runtime/nvjpeg.hpp"

std::unique_ptr<headrace::cuda::Nvjpeg> headrace::cuda::open_nvjpeg() {
  fail("this build did not find nvJPEG");
}
