#include "train/engine/generator_seeding.hpp"

#include "distributed/torch_pch.hpp"
#include "train/python_bridge.hpp"

namespace headrace {

void seed_global_generators(uint64_t seed, c10::Device device) {
  if (get_python_bridge().is_in_user_process) return;
  const auto seed_generator = [&](c10::Device generator_device) {
    at::Generator generator = at::globalContext().defaultGenerator(generator_device);
    generator.set_current_seed(seed);
  };
  seed_generator(at::kCPU);
  if (device.is_cuda()) seed_generator(device);
  if (is_python_worker()) get_python_bridge().seed_generators(seed);
}

}  // namespace headrace
