// One handler for each kind of RPC.
#pragma once

#include <memory>

#include "server/calls/call.h"
#include "server/calls/request_processor.h"
#include "server/memory/workspaces.h"

namespace parityd {

// The unary coding calls.
std::shared_ptr<Call> NewCodingCall(const CallEnvironment& environment, DaemonExecutor& executor,
                                    RegionRegistry& regions, Operation operation, MessageKind kind);
std::shared_ptr<Call> NewTileStreamCall(const CallEnvironment& environment,
                                        DaemonExecutor& executor, RegionRegistry& regions,
                                        Operation operation);
std::shared_ptr<Call> NewProgressiveCall(const CallEnvironment& environment, Executor& executor,
                                         RegionRegistry& regions, WorkspacePool& workspaces);
std::shared_ptr<Call> NewChooseShardsCall(const CallEnvironment& environment,
                                          PlannerPool& planners);

}  // namespace parityd
