#include "core/json.hpp"

#include <nlohmann/json.hpp>

namespace headrace {

std::string dump_json(const nlohmann::ordered_json& value) {
  return value.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                    nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace headrace
