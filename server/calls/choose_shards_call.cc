#include "common/status_macros.h"
#include "engine/planning/choose_shards.h"
#include "parityd/v1/parityd.pb.h"
#include "server/calls/decoding.h"
#include "server/calls/handlers.h"

namespace parityd {
namespace {

class ChooseShardsCall final : public Call {
 public:
  ChooseShardsCall(const CallEnvironment& environment, PlannerPool& planners)
      : Call(Kind::kUnary, environment), planners_(planners) {}

 private:
  void Start() override {
    Read(&request_, [this](bool ok) {
      const absl::Status status = ok ? Parse() : InvalidArgument("the call has no message");
      if (!status.ok()) return Finish(status);
      CallContext planning_context = context();
      planning_context.message_bytes = heap_bytes_;
      planners_.Submit(
          planning_context, EstimateChooseShardsBytes(code_, available_, output_indexes_),
          IsSlowToChoose(code_, available_, output_indexes_),
          [this, self = shared_from_this()](absl::StatusOr<Reservation> reservation) {
            reservation.ok() ? FinishWithReply(MakeReply()) : Finish(reservation.status());
          });
    });
  }

  absl::Status Parse() {
    ASSIGN_OR_RETURN(const auto incoming, wire::Incoming::Parse(request_, wire::Nesting::kBare));
    heap_bytes_ = EstimateParsedBytes(request_.Length());
    heap_ = TakeMessageReservation(heap_bytes_);
    request_.Clear();
    ASSIGN_OR_RETURN(const auto message,
                     wire::ParseFields<v1::ChooseShardsRequest>(incoming.stripes[0]));
    code_ = ToCodeSpec(message.code());
    available_.assign_range(message.available());
    output_indexes_.assign_range(message.wanted());
    ASSIGN_OR_RETURN(const CodeFamily* family, CheckCode(code_));
    record_.code = family->name;
    RETURN_IF_ERROR(ValidateIndexes(available_, code_.shard_count(), "available"));
    return ValidateIndexes(output_indexes_, code_.shard_count(), "wanted");
  }

  absl::StatusOr<grpc::ByteBuffer> MakeReply() const {
    ASSIGN_OR_RETURN(const Indexes chosen,
                     ChooseShards(code_, available_, output_indexes_, context()));
    v1::ChooseShardsResponse reply;
    reply.mutable_read()->Assign(chosen.begin(), chosen.end());
    return wire::Outgoing(wire::Nesting::kBare).Finish(reply.SerializeAsString());
  }

  PlannerPool& planners_;
  grpc::ByteBuffer request_;
  uint64_t heap_bytes_ = 0;
  Reservation heap_;
  CodeSpec code_;
  Indexes available_;
  Indexes output_indexes_;
};

}  // namespace

std::shared_ptr<Call> NewChooseShardsCall(const CallEnvironment& environment,
                                          PlannerPool& planners) {
  return std::make_shared<ChooseShardsCall>(environment, planners);
}

}  // namespace parityd
