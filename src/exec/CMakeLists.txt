sparkinfer_component(exec
  SOURCES budget.cpp device_queue.cpp executor.cpp model.cpp paged_sequence.cpp pass_queue.cpp
          pass_rules.cpp pool.cpp segments.cpp state_image.cpp state_store.cpp state_transfer.cpp
  LINK sparkinfer_base)
