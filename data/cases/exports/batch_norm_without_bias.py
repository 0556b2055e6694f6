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
    x = paddle.to_tensor(np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3]))
    net = paddle.nn.BatchNorm2D(1, bias_attr=False)
    net.eval()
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
    net = paddle.nn.BatchNorm2D(1, bias_attr=False)
    net.eval()
    feed = {'x': np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3])}
    spec = [paddle.static.InputSpec([1, 1, 3, 3], 'float32', 'x')]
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
# out = [[[[0.999995  1.99999   2.999985 ]
#    [3.99998   4.999975  5.99997  ]
#    [6.9999647 7.99996   8.999955 ]]]]
# paddle:predictor gave:
# [killed by SIGSEGV]
