from speechenc.models.parameters import Parameters
from speechenc.tasks.naming import RandomWeights, parse_name
from speechenc.tasks.random_decoder import open_random_decoder


def token_network(model):
    network = model.network
    source, kind = parse_name(model.name)
    file = network.file
    key = None
    if not network.family.decoder or not network.dialect.decoder:
        return None
    if isinstance(source, RandomWeights):
        file, key = open_random_decoder(source.name, kind or "f16")
    names = network.dialect.decoder
    p = Parameters(names, file)
    n = network.family.decoder.build(names.read_config(file, network.family.decoder.config), p)
    model.engine.prepare(p.matrices, key)
    return n, p
