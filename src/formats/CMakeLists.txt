sparkinfer_component(formats SOURCES dequantise.cpp LINK sparkinfer_platform)
