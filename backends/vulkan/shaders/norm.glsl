// How a row is dealt out for its norm. The first kNormThreads threads add its squares, and any others
// repeat their columns and add zeros, so the sum has the same bits in a workgroup of any size.

uint norm_column(uint quad) {
    return 4 * (quad * kNormThreads + thread_index() % kNormThreads);
}

vec4 load_quad(Address vector, uint quad, uint width) {
    return load_floats(vector, min(norm_column(quad), width - 4));
}

float add_squares(vec4 four, uint quad, uint width, float sum) {
    return thread_index() < kNormThreads && norm_column(quad) < width ? add_products(four, four, sum) : sum;
}
