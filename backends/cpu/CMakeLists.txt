sparkinfer_component(cpu
  SOURCES cpu_backend.cpp executor.cpp portable_kernels.cpp program.cpp sequence.cpp values.cpp
          steps/attention.cpp steps/delta_rule.cpp steps/experts.cpp steps/matmul.cpp
          steps/product.cpp steps/rowwise.cpp steps/sample.cpp steps/step.cpp
  LINK sparkinfer_formats sparkinfer_platform)
