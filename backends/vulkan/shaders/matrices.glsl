// Cooperative matrices of the shape that the device has: F16 operands and F32 sums.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

layout(constant_id = 2) const uint kM = 16;
layout(constant_id = 3) const uint kN = 16;
layout(constant_id = 4) const uint kK = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>
#define kByRow gl_CooperativeMatrixLayoutRowMajor
#define kByColumn gl_CooperativeMatrixLayoutColumnMajor

uvec4 pack_operands(vec4 first, vec4 second) {
    return uvec4(packFloat2x16(f16vec2(first.xy)), packFloat2x16(f16vec2(first.zw)),
                 packFloat2x16(f16vec2(second.xy)), packFloat2x16(f16vec2(second.zw)));
}
