"""The page in Gradio, which serves it and lends it a theme.

Its controls are plain form fields, and its own script asks the questions. Gradio's events would let quick answers
overtake each other, and would leave an old one standing when the server is gone.
"""

import gradio as gr

from causalgan_jax.explorer import markup
from causalgan_jax.explorer.requests import Requests
from causalgan_jax.explorer.view import Explorer


def build_page(explorer: Explorer) -> gr.Blocks:
    requests = Requests(explorer)
    content = markup.render("page", model=explorer.model, workdir=explorer.workdir, version=requests.version())
    with gr.Blocks(title="CausalGAN explorer", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(content, elem_classes="panel", apply_default_css=False, js_on_load="connect()")
        for request in (requests.version, requests.answer, requests.keep, requests.pack):
            # No queue: its polling would add to every change, and the explorer takes requests in turn anyway.
            gr.api(request, api_name=request.__name__, queue=False)
    return page
