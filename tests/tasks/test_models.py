import pytest
import torch
import torchvision

from fltom.tasks.classification import Classification


@pytest.mark.parametrize("network", ["cifar-resnet18", "small-vit", "resnet18", "squeezenet1_0", "googlenet"])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 14, 14)])
def test_a_model_takes_small_images_in_grey_or_colour(network, shape):
    assert Classification(shape, 7).build(network)(torch.rand(2, *shape)).shape == (2, 7)


def test_torchvisions_models_keep_its_keys():
    ours = Classification((3, 32, 32), 10).build("resnet18").state_dict()
    assert ours.keys() == torchvision.models.resnet18(num_classes=10).state_dict().keys()
    with pytest.raises(ValueError, match="torchvision"):
        Classification((3, 32, 32), 10).build("resnet19")
