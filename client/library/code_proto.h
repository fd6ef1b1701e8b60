#pragma once

#include "parityd/client.h"
#include "parityd/v1/parityd.pb.h"

namespace parityd::internal {

inline v1::Code ToProto(const Code& code) {
  v1::Code message;
  message.set_name(code.name);
  message.set_data_shards(code.data_shards);
  message.set_parity_shards(code.parity_shards);
  message.mutable_exponents()->Assign(code.exponents.begin(), code.exponents.end());
  message.mutable_matrix()->Assign(code.matrix.begin(), code.matrix.end());
  return message;
}

}  // namespace parityd::internal
