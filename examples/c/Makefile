# Builds the examples into OUT, against an installed libcudaipc.

OUT ?= ../../target/c-examples
CUDAIPC ?= $(shell pkg-config --cflags --libs cudaipc)
FLAGS := -O1 -Wall -Wextra -pthread

.PHONY: all
all: $(OUT)/publisher $(OUT)/subscriber $(OUT)/consumer $(OUT)/model_input $(OUT)/detector

$(OUT)/%: %.c
	@mkdir -p $(OUT)
	$(CC) -std=c11 $(FLAGS) -o $@ $< $(CUDAIPC) -ldl

$(OUT)/%: %.cpp
	@mkdir -p $(OUT)
	$(CXX) -std=c++17 $(FLAGS) -o $@ $< $(CUDAIPC) -ldl
