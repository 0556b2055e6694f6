# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("paddle"):
    import numpy as np
    import paddle
    import paddle.nn.functional as F
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, eager, cpu", flush=True)
    x = paddle.to_tensor(np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895], [1.253081, 1.6510223], [0.42654312, 0.9179862]], [[0.17449996, 1.7402897], [1.2634143, -1.989046], [1.429617, -1.8656577], [0.9186218, -1.2973775]], [[1.4527156, 0.16584489], [-0.8011524, -0.30925113], [-1.8867214, -1.5028669], [0.6824977, 0.58875805]], [[0.46154046, -0.46528977], [1.9888397, 1.9233414], [0.74216795, 0.6018371], [0.7537869, -0.4443143]]]], 'float32'))
    out = F.adaptive_avg_pool2d(x, 3, data_format='NHWC')
    print('out.shape =', list(out.shape))
    print('out =', out.numpy())
else:
    print("--- paddle is not installed here")

if find_spec("paddle"):
    import numpy as np
    import paddle
    import paddle.nn.functional as F
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, predictor, cpu", flush=True)
    path = "./paddle_model"
    feed = {'x': np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895], [1.253081, 1.6510223], [0.42654312, 0.9179862]], [[0.17449996, 1.7402897], [1.2634143, -1.989046], [1.429617, -1.8656577], [0.9186218, -1.2973775]], [[1.4527156, 0.16584489], [-0.8011524, -0.30925113], [-1.8867214, -1.5028669], [0.6824977, 0.58875805]], [[0.46154046, -0.46528977], [1.9888397, 1.9233414], [0.74216795, 0.6018371], [0.7537869, -0.4443143]]]], 'float32')}
    spec = [paddle.static.InputSpec([1, 4, 4, 2], 'float32', 'x')]
    def call(x):
        return F.adaptive_avg_pool2d(x, 3, data_format="NHWC")
    class Model(paddle.nn.Layer):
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
    print('out.shape =', list(outs[0].shape))
    print('out =', outs[0])
else:
    print("--- paddle is not installed here")

# paddle gave:
# out.shape = [1, 3, 3, 2]
# out = [[[[ 3.7413746e-02 -7.7587473e-01]
#    [ 5.2750158e-01 -1.0343927e+00]
#    [ 1.0069656e+00 -1.4850664e-01]]
# 
#   [[ 5.2236933e-01 -9.8040633e-02]
#    [ 1.2893677e-03 -1.4167054e+00]
#    [ 2.8600383e-01 -1.0192860e+00]]
# 
#   [[ 7.7548587e-01  3.2866135e-01]
#    [ 1.0783464e-02  1.7826511e-01]
#    [ 7.2932810e-02 -1.8914650e-01]]]]
# paddle:predictor gave:
# out.shape = [1, 4, 3, 3]
# out = [[[[-0.64412963 -1.4273713  -0.2915125 ]
#    [-0.2915125  -0.1414336   0.83981204]
#    [ 0.83981204  1.2845043   0.30052155]]
# 
#   [[ 0.7189571  -0.12437814  1.3465157 ]
#    [ 1.3465157  -1.9273518   1.1741195 ]
#    [ 1.1741195  -1.5815176   1.1856687 ]]
# 
#   [[ 0.3257816  -0.07170312 -1.3439369 ]
#    [-1.3439369  -0.906059   -0.6021118 ]
#    [-0.6021118  -0.4570544   0.5720191 ]]
# 
#   [[ 1.2251902   0.72902584  1.3655038 ]
#    [ 1.3655038   1.2625892   0.74797744]
#    [ 0.74797744  0.0787614   0.37689346]]]]
