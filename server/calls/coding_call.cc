// Encode, Reconstruct, Verify, Locate, Update, and their batch forms.
#include <optional>
#include <utility>

#include "common/status_macros.h"
#include "server/calls/handlers.h"

namespace parityd {
namespace {

class CodingCall final : public Call {
 public:
  CodingCall(const CallEnvironment& environment, DaemonExecutor& executor, RegionRegistry& regions,
             Operation operation, MessageKind kind)
      : Call(Kind::kUnary, environment),
        executor_(executor),
        regions_(regions),
        operation_(operation),
        message_kind_(kind) {}

 private:
  void Start() override {
    Read(&request_, [this](bool ok) {
      if (!ok) return Finish(InvalidArgument("the call has no message"));
      processor_.emplace(message_kind_, RegionAccess{regions_, is_local()});
      if (absl::Status status = processor_->Parse(operation_, request_, record_); !status.ok()) {
        return Finish(status);
      }
      processor_->SetHeapReservation(TakeMessageReservation(processor_->GetHeapBytes()));
      ReserveStaging(processor_->GetStagingBytes(), [this](absl::StatusOr<Reservation> staging) {
        staging.ok() ? Run(*std::move(staging)) : Finish(staging.status());
      });
    });
  }

  void Run(Reservation staging) {
    processor_->Stage(std::move(staging));
    processor_->Run(executor_, context(), [this, self = shared_from_this()] {
      FinishWithReply(processor_->MakeReply(), processor_->NeedsRetry());
    });
  }

  DaemonExecutor& executor_;
  RegionRegistry& regions_;
  const Operation operation_;
  const MessageKind message_kind_;
  grpc::ByteBuffer request_;
  std::optional<RequestProcessor> processor_;
};

}  // namespace

std::shared_ptr<Call> NewCodingCall(const CallEnvironment& environment, DaemonExecutor& executor,
                                    RegionRegistry& regions, Operation operation,
                                    MessageKind kind) {
  return std::make_shared<CodingCall>(environment, executor, regions, operation, kind);
}

}  // namespace parityd
