# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("paddle"):
    import numpy as np
    import paddle
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, eager, cpu", flush=True)
    x = paddle.to_tensor(np.array([[[[[0.54784673], [-0.92085314]], [[-1.836106], [-1.9338895]]], [[[1.253081], [1.6510223]], [[0.42654312], [0.9179862]]]]], 'float32'))
    net = paddle.nn.Conv3D(1, 3, 1, data_format="NDHWC")
    out = net(x)
    print('out =', out.numpy())
else:
    print("--- paddle is not installed here")

if find_spec("paddle"):
    import numpy as np
    import paddle
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, predictor, cpu", flush=True)
    path = "./paddle_model"
    net = paddle.nn.Conv3D(1, 3, 1, data_format="NDHWC")
    feed = {'x': np.array([[[[[0.54784673], [-0.92085314]], [[-1.836106], [-1.9338895]]], [[[1.253081], [1.6510223]], [[0.42654312], [0.9179862]]]]], 'float32')}
    spec = [paddle.static.InputSpec([1, 2, 2, 2, 1], 'float32', 'x')]
    def call(x):
        return net(x)
    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.net = net
        def forward(self, x):
            return call(x)
    model = paddle.jit.to_static(Model(), input_spec=spec, full_graph=True)
    paddle.jit.save(model, path)
    import os
    config = paddle.inference.Config(path + (".json" if os.path.exists(path + ".json") else ".pdmodel"), path + ".pdiparams" if os.path.exists(path + ".pdiparams") else "")
    config.disable_glog_info()
    predictor, answers = paddle.inference.create_predictor(config), []
    for _ in range(2):
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feed[name])
        predictor.run()
        answers.append([predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()])
    outs, again = answers
    if [y.tobytes() for y in outs] != [y.tobytes() for y in again]:
        print("The second run gives", again)
    print('out =', outs[0])
else:
    print("--- paddle is not installed here")

# paddle gave:
# out = [[[[[-0.5865881  -0.29487205  0.08481176]
#     [ 0.98597187  0.49563837 -0.14255661]]
# 
#    [[ 1.9659474   0.9882624  -0.28424624]
#     [ 2.0706458   1.0408933  -0.29938406]]]
# 
# 
#   [[[-1.3416934  -0.67445606  0.19398856]
#     [-1.7677754  -0.8886433   0.25559357]]
# 
#    [[-0.4567064  -0.22958182  0.06603283]
#     [-0.9829022  -0.49409527  0.14211279]]]]]
# paddle:predictor gave:
# [ValueError: In user code: InvalidArgumentError: Broadcast dimension mismatch. Operands could not be broadcast together with the shape of X = [1, 3, 2, 2, 2] and the shape of Y = [1, 1, 1, 1, 3]. Received [2] in X is not equal to [3] in Y at i:4. [Hint: Expected x_dims_array[i] == y_dims_array[i] || (x_dims_array[i] <= 1 && x_dims_array[i] != 0) || (y_dims_array[i] <= 1 && y_dims_array[i] != 0) == true, but received x_dims_array[i] == y_dims_array[i] || (x_dims_array[i] <= 1 && x_dims_array[i] != 0) || (y_dims_array[i] <= 1 && y_dims_array[i] != 0):0 != true:1.] [operator < onednn_kernel.phi_kernel > error]]
