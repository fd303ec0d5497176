sparkinfer_component(conformance
  SOURCES compare.cpp load_check.cpp network.cpp random.cpp runner.cpp suite.cpp token_judge.cpp
          cases/activation.cpp cases/latent_attention.cpp cases/mix.cpp cases/prepared_experts.cpp
          cases/attention.cpp cases/delta_rule.cpp cases/experts.cpp cases/head.cpp
          cases/many_rows.cpp cases/matmul.cpp cases/mixers.cpp cases/rowwise.cpp cases/sampling.cpp
          cases/state.cpp cases/steering.cpp cases/window.cpp cases/drafting.cpp
          cases/exchange.cpp cases/range.cpp
  LINK sparkinfer_exec sparkinfer_passes sparkinfer_cpu)
# The cases only describe work, and they ship in the library: size matters more than speed.
target_compile_options(sparkinfer_conformance PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Os>)
