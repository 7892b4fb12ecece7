"""The zoom-in neural network (Wang and Lim 2022) and its building block, the NEWFM."""
