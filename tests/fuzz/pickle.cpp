// Fuzzes the pickle stream inside a `torch.save` file.

#include "serialization/unpickler.hpp"

#include "fuzz/fuzz.hpp"

void headrace::fuzz::run_target(ByteSpan input) {
  const Unpickler unpickler(input, "weights.pth");
  for (size_t index = 0; index < unpickler.size(); ++index) {
    for (const auto* references : {&unpickler[index].items, &unpickler[index].entries}) {
      for (const size_t reference : *references)
        check_invariant(reference < unpickler.size(), "references are in range");
    }
  }
}
