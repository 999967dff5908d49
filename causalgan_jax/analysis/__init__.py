"""Questions one step beyond a sample: how large, how sure, and what if the graph is wrong."""
