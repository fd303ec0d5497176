// Kernels in which adjacent threads take a head of `size` values, four to each.

shared float octet_results[kOctets];

// Threads beyond a workgroup's last whole head get none.
uint own_head(uint size) {
    const uint heads = kThreads / (size / 4), in_group = thread_index() / (size / 4);
    return in_group < heads ? gl_WorkGroupID.x * heads + in_group : ~0u;
}

uint own_column(uint size) {
    return thread_index() % (size / 4) * 4;
}

// The whole workgroup calls it, and passes a barrier before it does so again.
float head_squares(vec4 values, uint size) {
    const uint octet = thread_index() / kOctet, blocks = size / kBlock;
    const float own = octet_sum(add_products(values, values, 0));
    if (thread_index() % kOctet == 0) octet_results[octet] = own;
    barrier();
    float sum = 0;
    [[unroll]] for (uint i = 0; i < blocks; ++i) sum += octet_results[min(octet / blocks * blocks + i, kOctets - 1)];
    return sum;
}
