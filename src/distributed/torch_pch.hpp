// This header includes the LibTorch headers that the trainer uses. A source file that includes it directly
// gets it as a precompiled header.
#ifndef HEADRACE_DISTRIBUTED_TORCH_PCH_HPP
#define HEADRACE_DISTRIBUTED_TORCH_PCH_HPP

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/nn/module.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#endif
