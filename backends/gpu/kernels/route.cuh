// Routing as a kernel of its own, with one block per row.
#pragma once

#include "gpu/kernels/routing.cuh"

namespace sparkinfer::gpu {

SI_KERNEL(route, RouteArgs, kRouteThreads, 1) {
    let_next_kernel_start();
    wait_for_inputs(args.header);
    RoutingShared& shared = *shared_at<RoutingShared>(0);
    choose_experts<kRouteThreads>(args.routing, block_index().x, shared);
    if (warp_index() != 0) return;
    weigh_routes(args.routing, block_index().x, shared);
    if (lane_index() < args.routing.routes.width) {
        args.routing.routes.at<Route>(block_index().x)[lane_index()] = shared.routes[lane_index()];
    }
}

}  // namespace sparkinfer::gpu
